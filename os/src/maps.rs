//! The kernel's list of this process's mappings. Reading it allocates nothing.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// One entry of `maps`, with its details if it is from `smaps`.
#[derive(Clone, Debug, Default)]
pub struct Mapping<'t> {
    pub range: Range<usize>,
    permissions: &'t [u8],
    pub offset: u64,
    pub inode: u64,
    pub name: &'t [u8],
    /// The bytes that no file holds, be they in memory or in swap.
    pub private_bytes: usize,
    /// The bytes that have been used lately.
    pub touched_bytes: usize,
    flags: &'t [u8],
}

impl<'t> Mapping<'t> {
    pub fn path(&self) -> &'t Path {
        Path::new(OsStr::from_bytes(self.name))
    }

    pub fn allows(&self, letter: u8) -> bool {
        self.permissions.contains(&letter)
    }

    /// By its two letters in `proc_pid_smaps(5)`.
    pub fn has_flag(&self, flag: &[u8; 2]) -> bool {
        words(self.flags).any(|word| word == flag)
    }

    /// The vDSO and its data, which can be moved but not made.
    pub fn is_vdso(&self) -> bool {
        self.name == b"[vdso]" || self.name.starts_with(b"[vvar")
    }

    /// A thawed process maps its new host's log, and the kernel's other pages come by themselves.
    pub fn is_left_out(&self) -> bool {
        self.is_vdso()
            || self.name.starts_with(b"/memfd:undying-log")
            || [b"[vsyscall]".as_slice(), b"[uprobes]"].contains(&self.name)
    }

    /// # Safety
    /// The mapping is readable, and stays as it is.
    pub unsafe fn bytes(&self) -> &'static [u8] {
        // SAFETY: the caller vouches for it.
        unsafe { std::slice::from_raw_parts(self.range.start as *const u8, self.range.len()) }
    }
}

fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b' ').filter(|word| !word.is_empty())
}

fn number(word: &[u8], radix: u32) -> Option<u64> {
    u64::from_str_radix(std::str::from_utf8(word).ok()?, radix).ok()
}

fn heading(line: &[u8]) -> Option<Mapping<'_>> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut ends = fields.next()?.split(|&byte| byte == b'-').map(|end| number(end, 16));
    Some(Mapping {
        range: ends.next()?? as usize..ends.next()?? as usize,
        permissions: fields.next()?,
        offset: number(fields.next()?, 16)?,
        inode: number(fields.nth(1)?, 10)?,
        name: fields.next().unwrap_or_default().trim_ascii_start(),
        ..Mapping::default()
    })
}

pub fn parse(text: &[u8]) -> impl Iterator<Item = Mapping<'_>> {
    let mut lines = text.split(|&byte| byte == b'\n').peekable();
    std::iter::from_fn(move || {
        let mut mapping = heading(lines.next()?)?;
        while let Some(line) = lines.next_if(|line| heading(line).is_none()) {
            let size = |name: &[u8]| {
                let kibibytes =
                    line.strip_prefix(name).and_then(|size| number(words(size).next()?, 10));
                (kibibytes.unwrap_or(0) as usize) << 10
            };
            mapping.private_bytes += size(b"Anonymous:") + size(b"Swap:");
            mapping.touched_bytes += size(b"Referenced:");
            mapping.flags = line.strip_prefix(b"VmFlags:").unwrap_or(mapping.flags);
        }
        Some(mapping)
    })
}

pub fn read() -> io::Result<Vec<u8>> {
    std::fs::read("/proc/self/maps")
}

/// Reads `smaps`, which must fit in `room`.
pub fn read_details(room: &mut [u8]) -> io::Result<&[u8]> {
    let (mut file, mut length) = (File::open("/proc/self/smaps")?, 0);
    loop {
        match file.read(&mut room[length..])? {
            0 if length == room.len() => return Err(io::ErrorKind::OutOfMemory.into()),
            0 => return Ok(&room[..length]),
            count => length += count,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_sizes_and_flags_are_read() {
        let text = b"1000-3000 rw-p 00002000 fe:00 9      /data/a b-c\nAnonymous:  4 kB\nSwap:  4 kB\n\
                     SwapPss:  4 kB\nVmFlags: rd wr gd \n3000-4000 ---p 00000000 00:00 0 \nVmFlags: nr \n";
        let found: Vec<_> = parse(text).collect();
        let [file, gap] = &found[..] else { panic!("{found:?}") };
        assert_eq!((file.range.clone(), file.offset, file.inode), (0x1000..0x3000, 0x2000, 9));
        assert_eq!((file.path(), file.private_bytes), (Path::new("/data/a b-c"), 8192));
        assert!(file.has_flag(b"gd") && file.allows(b'w') && !file.has_flag(b"nr"));
        assert!(gap.name.is_empty() && gap.has_flag(b"nr") && !gap.allows(b'r'));
    }
}
