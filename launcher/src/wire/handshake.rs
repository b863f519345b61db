//! How a connection to the launcher opens: each side proves that it knows the key.
//!
//! ```text
//! caller    | magic | who: u32 | nonce |                 | proof |
//! launcher                              | nonce | proof |         | admitted: u8 |
//! ```

use std::io::{self, Read, Write};
use std::net::TcpStream;

use hmac::{Hmac, Mac};
use rustix::rand::{GetRandomFlags, getrandom};
use sha2::Sha256;

const MAGIC: [u8; 8] = *b"undyctl\x01";

pub type Key = [u8; 32];

pub fn random_key() -> io::Result<Key> {
    let mut key = Key::default();
    getrandom(&mut key, GetRandomFlags::empty())?;
    Ok(key)
}

fn proof(key: &Key, side: u8, who: u32, nonces: [&Key; 2]) -> Hmac<Sha256> {
    let mac = Hmac::new_from_slice(key).expect("any length of key will do");
    mac.chain_update([&MAGIC[..], &[side], &who.to_le_bytes(), nonces[0], nonces[1]].concat())
}

fn take<const N: usize>(mut stream: &TcpStream) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).map(|()| bytes)
}

fn stranger() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the other end is not part of this job")
}

/// False if the launcher knows the caller, and will have no more to do with it.
pub fn call(mut stream: &TcpStream, key: &Key, who: u32) -> io::Result<bool> {
    let ours = random_key()?;
    stream.write_all(&[&MAGIC[..], &who.to_le_bytes(), &ours].concat())?;
    let nonces = [&ours, &take(stream)?];
    proof(key, 0, who, nonces).verify_slice(&take::<32>(stream)?).map_err(|_| stranger())?;
    stream.write_all(&proof(key, 1, who, nonces).finalize().into_bytes())?;
    Ok(take(stream)? == [1])
}

/// Who is calling. Follow it with [`conclude`].
pub fn answer(mut stream: &TcpStream, key_of: impl FnOnce(u32) -> Key) -> io::Result<u32> {
    if take(stream)? != MAGIC {
        return Err(stranger());
    }
    let who = u32::from_le_bytes(take(stream)?);
    let (key, nonces) = (key_of(who), [&take(stream)?, &random_key()?]);
    stream.write_all(
        &[&nonces[1][..], &proof(&key, 0, who, nonces).finalize().into_bytes()].concat(),
    )?;
    proof(&key, 1, who, nonces).verify_slice(&take::<32>(stream)?).map_err(|_| stranger())?;
    Ok(who)
}

pub fn conclude(mut stream: &TcpStream, admitted: bool) -> io::Result<()> {
    stream.write_all(&[admitted.into()])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::tests::socket_pair;

    fn attempt(key: Key) -> (io::Result<bool>, io::Result<u32>) {
        let (caller, launcher) = socket_pair();
        let answering = std::thread::spawn(move || {
            answer(&launcher, |_| [7; 32]).and_then(|who| conclude(&launcher, true).map(|()| who))
        });
        let called = call(&caller, &key, 3);
        drop(caller);
        (called, answering.join().unwrap())
    }

    #[test]
    fn only_the_right_key_opens_a_connection() {
        assert!(matches!(attempt([7; 32]), (Ok(true), Ok(3))));
        assert!(matches!(attempt([8; 32]), (Err(_), Err(_))));
    }
}
