//! The container of every file that a job stores: typed, versioned, and checksummed throughout.
//!
//! ```text
//! file     | "UNDYING\n" | kind: 4 bytes | version: u32 | section ... |
//! section  | size: u64 | bytes | CRC-32 of both: u32 |
//! ```
//!
//! Numbers are little-endian. What the sections hold, and how many there are, depends on the kind.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use undying_protocol::control;

const MAGIC: &[u8; 8] = b"UNDYING\n";
const HEADER_BYTES: u64 = 16;
const FRAMING_BYTES: u64 = 12;
/// Large sections are checksummed in pieces that stay in the cache.
const PIECE: usize = 256 << 10;

#[derive(Clone, Copy, Debug)]
pub struct Kind {
    pub tag: [u8; 4],
    pub version: u32,
    /// What to call such a file, with its article.
    pub name: &'static str,
}

#[derive(Debug, thiserror::Error)]
#[error("{path:?} {fault}")]
pub struct Error {
    pub path: PathBuf,
    pub fault: Fault,
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("is missing")]
    Missing,
    #[error("is not {0} of Undying's")]
    Foreign(&'static str),
    #[error("belongs to another job, or another rank")]
    OfAnotherJob,
    #[error("has format version {found}, newer than this Undying's {known}")]
    Newer { found: u32, known: u32 },
    #[error("is damaged: it is cut short after offset {0}")]
    Truncated(u64),
    #[error("is damaged at offset {0}")]
    Damaged(u64),
    #[error("cannot be read: {0}")]
    Io(io::Error),
}

pub struct Writer(BufWriter<File>);

impl Writer {
    pub fn create(path: &Path, kind: Kind) -> io::Result<Writer> {
        let file =
            OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)?;
        let mut file = BufWriter::new(file);
        file.write_all(&[MAGIC.as_slice(), &kind.tag, &kind.version.to_le_bytes()].concat())?;
        Ok(Writer(file))
    }

    pub fn section(&mut self, bytes: &[u8]) -> io::Result<()> {
        let size = (bytes.len() as u64).to_le_bytes();
        let mut crc = crc32fast::Hasher::new();
        for piece in [size.as_slice()].into_iter().chain(bytes.chunks(PIECE)) {
            crc.update(piece);
            self.0.write_all(piece)?;
        }
        self.0.write_all(&crc.finalize().to_le_bytes())
    }

    pub fn value(&mut self, value: &impl Serialize) -> io::Result<()> {
        self.section(&control::encode(value).map_err(io::Error::other)?)
    }

    /// How long the file is, with what is still buffered.
    pub fn length(&mut self) -> io::Result<u64> {
        Ok(self.0.get_mut().stream_position()? + self.0.buffer().len() as u64)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }

    /// Returns once what was written would survive a crash of the machine.
    pub fn sync(&mut self) -> io::Result<()> {
        self.flush().and_then(|()| self.0.get_ref().sync_all())
    }

    /// Hands the bytes to the kernel.
    pub fn finish(self) -> io::Result<File> {
        self.0.into_inner().map_err(io::IntoInnerError::into_error)
    }
}

/// Makes a file appear whole or not at all, and survive a crash of the machine. `write` makes it at the
/// path that it is given.
pub fn replace(path: &Path, write: impl FnOnce(&Path) -> io::Result<File>) -> io::Result<()> {
    let draft = path.with_extension("draft");
    let publish = || {
        write(&draft)?.sync_all()?;
        fs::rename(&draft, path)?;
        path.parent().map_or(Ok(()), |directory| File::open(directory)?.sync_all())
    };
    publish().inspect_err(|_| drop(fs::remove_file(&draft)))
}

/// The same for a sealed file.
pub fn commit(
    path: &Path,
    kind: Kind,
    fill: impl FnOnce(&mut Writer) -> io::Result<()>,
) -> io::Result<()> {
    replace(path, |draft| {
        let mut writer = Writer::create(draft, kind)?;
        fill(&mut writer)?;
        writer.finish()
    })
}

pub struct Reader {
    path: PathBuf,
    file: BufReader<File>,
    /// Where the last section began, where the next one does, and where the file ends.
    section: u64,
    offset: u64,
    length: u64,
}

impl Reader {
    pub fn open(path: &Path, kind: Kind) -> Result<Reader, Error> {
        let opened = File::open(path).and_then(|file| Ok((file.metadata()?.len(), file)));
        let (length, file) = opened.map_err(|error| Error {
            path: path.to_owned(),
            fault: if error.kind() == io::ErrorKind::NotFound {
                Fault::Missing
            } else {
                Fault::Io(error)
            },
        })?;
        let mut reader = Reader {
            path: path.to_owned(),
            file: BufReader::new(file),
            section: 0,
            offset: HEADER_BYTES,
            length,
        };
        let (magic, tag, version) =
            (reader.array()?, reader.array()?, u32::from_le_bytes(reader.array()?));
        match version {
            _ if magic != *MAGIC || tag != kind.tag => Err(reader.error(Fault::Foreign(kind.name))),
            found if found > kind.version => {
                Err(reader.error(Fault::Newer { found, known: kind.version }))
            }
            found if found < kind.version => Err(reader.damaged()),
            _ => Ok(reader),
        }
    }

    fn error(&self, fault: Fault) -> Error {
        Error { path: self.path.clone(), fault }
    }

    /// The error for a section whose checksum is right, but whose contents make no sense.
    pub fn damaged(&self) -> Error {
        self.error(Fault::Damaged(self.section))
    }

    fn read(&mut self, into: &mut [u8]) -> Result<(), Error> {
        self.file.read_exact(into).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => self.error(Fault::Truncated(self.section)),
            _ => self.error(Fault::Io(error)),
        })
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        let mut bytes = [0; N];
        self.read(&mut bytes).map(|()| bytes)
    }

    /// Shows `visit` the next section piece by piece, with each piece's offset, and returns its size.
    /// The pieces are only known to be right once this returns.
    pub fn stream_section(&mut self, mut visit: impl FnMut(usize, &[u8])) -> Result<usize, Error> {
        let size = self.begin_section()?;
        self.offset = (self.offset + FRAMING_BYTES).saturating_add(size);
        if self.offset > self.length {
            return Err(self.error(Fault::Truncated(self.section)));
        }
        let mut crc = crc32fast::Hasher::new();
        crc.update(&size.to_le_bytes());
        let size = size as usize;
        let mut buffer = vec![0; size.min(PIECE)];
        for offset in (0..size).step_by(PIECE) {
            let piece = &mut buffer[..PIECE.min(size - offset)];
            self.read(piece)?;
            crc.update(piece);
            visit(offset, piece);
        }
        if self.array()? == crc.finalize().to_le_bytes() { Ok(size) } else { Err(self.damaged()) }
    }

    pub fn section(&mut self) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        self.stream_section(|_, piece| bytes.extend_from_slice(piece)).map(|_| bytes)
    }

    pub fn value<T: DeserializeOwned>(&mut self) -> Result<T, Error> {
        control::decode(&self.section()?).map_err(|_| self.damaged())
    }

    pub fn is_at_end(&self) -> bool {
        self.offset >= self.length
    }

    /// Where the next section starts.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    /// Makes the section at `offset` the next.
    pub fn seek(&mut self, offset: u64) -> Result<(), Error> {
        (self.section, self.offset) = (offset, offset.min(self.length));
        let sought = self.file.seek(SeekFrom::Start(self.offset));
        sought.map(drop).map_err(|error| self.error(Fault::Io(error)))
    }

    /// Like [`Reader::section`], with no copy, for a section that is known to be at most `most` bytes.
    pub fn section_into(&mut self, bytes: &mut Vec<u8>, most: usize) -> Result<(), Error> {
        let size = self.begin_section()?;
        if size > most as u64 {
            return Err(self.damaged());
        }
        bytes.resize(size as usize, 0);
        self.finish_section(bytes)
    }

    /// Reads the next section, which must have the size of `into`, straight to where it belongs.
    pub fn section_onto(&mut self, into: &mut [u8]) -> Result<(), Error> {
        if self.begin_section()? != into.len() as u64 {
            return Err(self.damaged());
        }
        self.finish_section(into)
    }

    /// Reads the next section's size.
    fn begin_section(&mut self) -> Result<u64, Error> {
        self.section = self.offset;
        self.array().map(u64::from_le_bytes)
    }

    fn finish_section(&mut self, into: &mut [u8]) -> Result<(), Error> {
        self.offset += FRAMING_BYTES + into.len() as u64;
        self.read(into)?;
        if self.array()? == checksum(into) { Ok(()) } else { Err(self.damaged()) }
    }

    /// Passes over the next section, which has `size` bytes, without checking it.
    pub fn skip_section(&mut self, size: usize) -> Result<(), Error> {
        self.seek(self.offset + FRAMING_BYTES + size as u64)
    }

    /// After a fault, moves to the next intact section of at most `most` bytes, or to the end.
    /// False if the file only lacks its end: the faulty section is the last, and its size is right.
    pub fn recover(&mut self, most: usize) -> Result<bool, Error> {
        let read = |offset: u64, size: usize| {
            let mut bytes = vec![0; self.length.saturating_sub(offset).min(size as u64) as usize];
            let outcome = self.file.get_ref().read_exact_at(&mut bytes, offset);
            outcome.map(|()| bytes).map_err(|error| self.error(Fault::Io(error)))
        };
        let holds = |rest: &[u8], size: usize| {
            rest.get(size..size + 4).is_some_and(|sum| sum == checksum(&rest[..size]))
        };
        let starts_section = |bytes: &[u8]| {
            bytes.split_first_chunk().is_some_and(|(size, rest)| {
                let size = u64::from_le_bytes(*size);
                (1..=most as u64).contains(&size) && holds(rest, size as usize)
            })
        };
        for start in (self.section + 1..self.length).step_by(PIECE) {
            let window = read(start, PIECE + most + FRAMING_BYTES as usize)?;
            if let Some(found) =
                (0..window.len().min(PIECE)).find(|&at| starts_section(&window[at..]))
            {
                return self.seek(start + found as u64).map(|()| true);
            }
        }
        let last = read(self.section + 8, 64 * PIECE)?;
        let is_complete = last.len().checked_sub(4).is_some_and(|size| holds(&last, size));
        self.seek(self.length).map(|()| is_complete)
    }
}

/// Whether the section at `offset`, which runs past the file's end, does so because its size is damaged.
/// Only a small file is searched for the sections that would show it.
pub fn has_wrong_size(path: &Path, offset: u64) -> bool {
    let search = || {
        let (path, file) = (path.to_owned(), File::open(path).ok()?);
        let length = Some(file.metadata().ok()?.len()).filter(|&it| it <= 64 * PIECE as u64)?;
        let file = BufReader::new(file);
        Reader { path, file, section: offset, offset, length }.recover(PIECE).ok()
    };
    offset >= HEADER_BYTES && search() == Some(true)
}

fn checksum(section: &[u8]) -> [u8; 4] {
    let mut crc = crc32fast::Hasher::new();
    crc.update(&(section.len() as u64).to_le_bytes());
    crc.update(section);
    crc.finalize().to_le_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    const KIND: Kind = Kind { tag: *b"test", version: 2, name: "a test file" };

    fn read_all(path: &Path) -> Result<(String, Vec<u8>), Error> {
        let mut reader = Reader::open(path, KIND)?;
        Ok((reader.value()?, reader.section()?))
    }

    #[test]
    fn every_flipped_bit_and_every_cut_is_noticed() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("file");
        commit(&path, KIND, |file| file.value(&"name").and_then(|()| file.section(&[7; 20])))
            .unwrap();
        assert_eq!(read_all(&path).unwrap(), ("name".into(), vec![7; 20]));

        let whole = fs::read(&path).unwrap();
        for bit in 0..8 * whole.len() {
            let mut flipped = whole.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            fs::write(&path, flipped).unwrap();
            assert!(read_all(&path).is_err(), "bit {bit}");
        }
        for length in 0..whole.len() {
            fs::write(&path, &whole[..length]).unwrap();
            assert!(
                matches!(read_all(&path).unwrap_err().fault, Fault::Truncated(_)),
                "length {length}"
            );
        }
    }

    #[test]
    fn missing_foreign_and_newer_files_are_told_apart() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("file");
        assert!(matches!(read_all(&path).unwrap_err().fault, Fault::Missing));
        commit(&path, Kind { tag: *b"else", ..KIND }, |_| Ok(())).unwrap();
        assert!(matches!(read_all(&path).unwrap_err().fault, Fault::Foreign(_)));
        commit(&path, Kind { version: 3, ..KIND }, |_| Ok(())).unwrap();
        assert!(matches!(read_all(&path).unwrap_err().fault, Fault::Newer { found: 3, known: 2 }));
    }
}
