//! Writing to standard output, whose reader may have seen enough and gone.

use std::io::{self, Write};

use undying_launcher::Error;

/// Returns the exit code of a command that has nothing more to do.
pub fn print(text: impl AsRef<[u8]>) -> Result<u8, Error> {
    match io::stdout().write_all(text.as_ref()) {
        Err(source) if source.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::Io { action: "write to standard output".into(), source })
        }
        _ => Ok(0),
    }
}
