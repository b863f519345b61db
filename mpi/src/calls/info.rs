//! Info objects.

use undying_runtime::{Result, ensure, error};

use crate::abi::*;
use crate::arguments::{Array, Handle, Pointer, Text, natural};
use crate::call::Call;

/// Keys and values, in the order that the keys were first set.
#[derive(Clone, Default)]
pub struct Info(Vec<(Vec<u8>, Vec<u8>)>);

impl Info {
    pub(super) fn get(&self, key: &[u8]) -> Option<&[u8]> {
        self.0.iter().find(|entry| entry.0 == key).map(|entry| &entry.1[..])
    }

    pub(super) fn set(&mut self, key: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>) {
        let (key, value) = (key.into(), value.into());
        match self.0.iter_mut().find(|entry| entry.0 == key) {
            Some(entry) => entry.1 = value,
            None => self.0.push((key, value)),
        }
    }

    /// A communicator reports the standard's assertions back.
    pub(super) fn adopt_assertions(&mut self, hints: &Info) {
        for (key, value) in hints.0.iter().filter(|(key, _)| key.starts_with(b"mpi_assert_")) {
            self.set(&key[..], &value[..]);
        }
    }

    pub(super) fn adopt(&mut self, hints: Info) {
        hints.0.into_iter().for_each(|(key, value)| self.set(key, value));
    }

    pub(super) fn with_memory_kinds(mut self) -> Info {
        self.set("mpi_memory_alloc_kinds", "mpi,system");
        self
    }
}

/// For arguments that may be `MPI_INFO_NULL`.
pub(super) fn optional(call: &Call, info: Handle) -> Result<Info> {
    if info.raw == MPI_INFO_NULL { Ok(Info::default()) } else { call.infos.get(info).cloned() }
}

fn read_key(key: Text) -> Result<Vec<u8>> {
    let key = key.read()?;
    ensure!(
        (1..=MPI_MAX_INFO_KEY as usize).contains(&key.len()),
        InfoKey,
        "key is empty or longer than MPI_MAX_INFO_KEY"
    );
    Ok(key)
}

fn lookup(call: &Call, info: Handle, key: Text, flag: Pointer<i32>) -> Result<Option<&[u8]>> {
    let value = call.infos.get(info)?.get(&read_key(key)?);
    flag.set(value.is_some().into());
    Ok(value)
}

pub fn info_create(call: &mut Call, out: Pointer<i32>) -> Result {
    out.give(call.infos.insert(Info::default()))
}

pub fn info_create_env(
    call: &mut Call,
    argc: i32,
    argv: Array<*mut u8>,
    out: Pointer<i32>,
) -> Result {
    let mut info = optional(call, Handle::new(MPI_INFO_ENV, "info"))?;
    // SAFETY: each argument is a C string.
    let word = |word: *mut u8| unsafe { Text::new(word, "argv") }.read();
    let words =
        argv.first(if argv.raw.is_null() { 0 } else { natural(argc, "argc")? })?.iter().map(word);
    if let Some((command, arguments)) = words.collect::<Result<Vec<_>>>()?.split_first() {
        info.set("command", &command[..]);
        info.set("argv", arguments.join(&b' '));
    }
    out.give(call.infos.insert(info))
}

pub fn info_dup(call: &mut Call, info: Handle, out: Pointer<i32>) -> Result {
    let copy = call.infos.get(info)?.clone();
    out.give(call.infos.insert(copy))
}

pub fn info_free(call: &mut Call, info: Pointer<i32>) -> Result {
    call.infos.remove(info.handle())?;
    info.give(MPI_INFO_NULL)
}

pub fn info_set(call: &mut Call, info: Handle, key: Text, value: Text) -> Result {
    let (info, key, value) = (call.infos.get_mut(info)?, read_key(key)?, value.read()?);
    ensure!(
        value.len() <= MPI_MAX_INFO_VAL as usize,
        InfoValue,
        "value is longer than MPI_MAX_INFO_VAL"
    );
    info.set(key, value);
    Ok(())
}

pub fn info_delete(call: &mut Call, info: Handle, key: Text) -> Result {
    let (Info(entries), key) = (call.infos.get_mut(info)?, read_key(key)?);
    let index = entries.iter().position(|entry| entry.0 == key);
    entries.remove(
        index.ok_or_else(|| error!(InfoNoKey, "info has no key \"{}\"", key.escape_ascii()))?,
    );
    Ok(())
}

pub fn info_get(
    call: &mut Call,
    info: Handle,
    key: Text,
    valuelen: i32,
    value: Text,
    flag: Pointer<i32>,
) -> Result {
    natural(valuelen, "valuelen")?;
    lookup(call, info, key, flag)?
        .map_or(Ok(()), |found| value.write(found, valuelen.saturating_add(1)).map(drop))
}

pub fn info_get_string(
    call: &mut Call,
    info: Handle,
    key: Text,
    buflen: Pointer<i32>,
    value: Text,
    flag: Pointer<i32>,
) -> Result {
    let room = natural(buflen.get(), "buflen")?;
    let Some(found) = lookup(call, info, key, flag)? else { return Ok(()) };
    if room > 0 {
        value.write(found, buflen.get())?;
    }
    buflen.give(found.len() as i32 + 1)
}

pub fn info_get_valuelen(
    call: &mut Call,
    info: Handle,
    key: Text,
    valuelen: Pointer<i32>,
    flag: Pointer<i32>,
) -> Result {
    lookup(call, info, key, flag)?.map_or(Ok(()), |found| valuelen.give(found.len() as i32))
}

pub fn info_get_nkeys(call: &mut Call, info: Handle, nkeys: Pointer<i32>) -> Result {
    nkeys.give(call.infos.get(info)?.0.len() as i32)
}

pub fn info_get_nthkey(call: &mut Call, info: Handle, n: i32, key: Text) -> Result {
    let Info(entries) = call.infos.get(info)?;
    let entry = entries
        .get(n as usize)
        .ok_or_else(|| error!(Arg, "n is {n}, but info has {} keys", entries.len()))?;
    key.write(&entry.0, MPI_MAX_INFO_KEY + 1).map(drop)
}
