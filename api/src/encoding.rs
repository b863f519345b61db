//! How serde values travel.

use std::any::type_name;

use bincode::Options;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, ErrorKind, Result};

fn encoding() -> impl Options {
    bincode::options().with_fixint_encoding()
}

/// Replaces `bytes` with `value`.
#[inline]
pub fn encode_into<T: Serialize + ?Sized>(bytes: &mut Vec<u8>, value: &T) -> Result {
    bytes.clear();
    encoding().serialize_into(bytes, value).map_err(|error| {
        Error::new(
            ErrorKind::Encoding,
            format!("a {} cannot be encoded: {error}", type_name::<T>()),
        )
    })
}

pub fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    encode_into(&mut bytes, value).map(|()| bytes)
}

#[inline]
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    encoding().deserialize(bytes).map_err(|error| {
        Error::new(ErrorKind::Encoding, format!("the message is no {}: {error}", type_name::<T>()))
    })
}
