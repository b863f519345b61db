//! Writing to standard output, whose reader may have seen enough and gone.

use std::io::{self, Write};

use undying_launcher::{During, Error};

/// Returns the exit code of a command that has nothing more to do.
pub fn print(text: impl AsRef<[u8]>) -> Result<u8, Error> {
    match io::stdout().write_all(text.as_ref()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(0),
        outcome => outcome.map(|()| 0).during("write to standard output"),
    }
}
