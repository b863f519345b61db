//! How a job's collectives choose their strategies. That is settled at the job's first start and kept
//! in its directory, because whatever goes on from the job's log must send the same messages.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use undying_collectives::{Choice, Policy, Table};
use undying_log::sealed::{self, Fault, Kind};
use undying_protocol::control::{self, Settings, Transport};

use crate::Error;
use crate::error::During;

pub(crate) const FILE: &str = "strategies";
const KIND: Kind = Kind { tag: *b"strt", version: 1, name: "a job's strategies" };
const LARGEST_TABLE: u64 = 1 << 20;

/// What the user asked for.
#[derive(Clone, Debug, Default)]
pub struct Wishes {
    pub choices: Vec<Choice>,
    /// A table to use instead of the one at [`table_path`].
    pub tuning: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    policy: Policy,
    home_of_rank: Vec<u32>,
}

/// Where `undying tune` leaves this user's table.
pub fn table_path() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
    let configuration =
        variable("XDG_CONFIG_HOME").or(variable("HOME").map(|it| it.join(".config")));
    variable("UNDYING_TUNING").or(configuration.map(|it| it.join("undying/tuning")))
}

pub fn read_table(path: &Path) -> Result<Table, Error> {
    let read = || {
        let mut text = String::new();
        if File::open(path)?.take(LARGEST_TABLE + 1).read_to_string(&mut text)? as u64
            > LARGEST_TABLE
        {
            return Err(io::Error::other("it is larger than 1 MiB"));
        }
        text.parse().map_err(|error| io::Error::other(format!("it {error}")))
    };
    read().during(format!("use the tuning table {path:?} (`undying tune` writes a new one)"))
}

impl Wishes {
    /// The built-in table, under the one that was asked for or else this user's.
    pub fn table(&self) -> Result<Table, Error> {
        let path = self.tuning.clone().or(table_path().filter(|path| path.exists()));
        let tuned = path.as_deref().map(read_table).transpose()?;
        Ok(Table::built_in().overlaid(tuned.unwrap_or_default()))
    }
}

/// Completes the settings of a job. One that has run before `is_old`, and keeps what it had.
pub(crate) fn settle(wishes: &Wishes, is_old: bool, settings: &mut Settings) -> Result<(), Error> {
    if is_old {
        return recall(settings).map_err(|error| Error::Resume(error.to_string()));
    }
    let policy = Policy {
        choices: wishes.choices.clone(),
        table: wishes.table()?,
        cores: settings.cores,
        sockets: settings.transport == Transport::Tcp,
    };
    let stored = Stored { policy, home_of_rank: settings.home_of_rank.clone() };
    let path = settings.job_dir.join(FILE);
    let write = || {
        let mut file = sealed::Writer::create(&path, KIND)?;
        file.value(&stored).and_then(|()| file.finish())
    };
    write().during(format!("write {path:?}"))?;
    stored.apply(settings);
    Ok(())
}

/// Makes the job's strategies survive a crash of the machine, as a line that relies on them will.
pub(crate) fn sync(job_dir: &Path) -> io::Result<()> {
    match File::open(job_dir.join(FILE)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        file => file?.sync_all(),
    }
}

/// Gives `settings` the strategies and the first placement of the job in their directory.
pub fn recall(settings: &mut Settings) -> Result<(), sealed::Error> {
    let path = settings.job_dir.join(FILE);
    match sealed::Reader::open(&path, KIND).and_then(|mut file| file.value::<Stored>()) {
        Ok(stored) if stored.home_of_rank.len() != settings.ranks as usize => {
            Err(sealed::Error { path, fault: Fault::OfAnotherJob })
        }
        Ok(stored) => {
            stored.apply(settings);
            Ok(())
        }
        Err(sealed::Error { fault: Fault::Missing, .. }) => Ok(()),
        Err(error) => Err(error),
    }
}

impl Stored {
    fn apply(self, settings: &mut Settings) {
        settings.strategies = control::encode(&self.policy).expect("a table has few rules");
        settings.home_of_rank = self.home_of_rank;
    }
}
