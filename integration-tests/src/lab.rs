//! A cluster in namespaces, built by the `lab` script beside this crate's manifest.

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::{Process, Run};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/lab");

/// Hosts `head` and `n1` to `nN`, at 10.77.0.N on `eth0`. They share all files but `/run` and
/// `/dev/shm`. The lab ends with the pipe to its script, and so with the test, however that ends.
pub struct Lab {
    script: Child,
    directory: PathBuf,
    nodes: u32,
}

impl Lab {
    /// Every host runs `sshd`.
    pub fn ssh(nodes: u32) -> Lab {
        Lab::up("ssh", nodes, "")
    }

    /// The same, and before `eth0` each host has `docker0` and `dead0`, which lead nowhere.
    pub fn ssh_with_decoys(nodes: u32) -> Lab {
        Lab::up("ssh", nodes, "decoys")
    }

    /// `head` is the controller, each node has 4 CPUs, and there is no `sshd`.
    pub fn slurm(nodes: u32) -> Lab {
        Lab::up("slurm", nodes, "")
    }

    fn up(kind: &str, nodes: u32, decoys: &str) -> Lab {
        static LABS: AtomicU32 = AtomicU32::new(0);
        let name = format!("undying-lab-{}-{}", std::process::id(), LABS.fetch_add(1, Relaxed));
        let directory = std::env::temp_dir().join(name);
        let mut command = Command::new(SCRIPT);
        command.arg("up").arg(&directory).args([kind, &nodes.to_string(), decoys]);
        // In a group of its own, it outlives a Ctrl-C long enough to remove its directory.
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0);
        let mut lab = Lab { script: command.spawn().expect(SCRIPT), directory, nodes };
        let mut answer = String::new();
        BufReader::new(lab.script.stdout.take().unwrap()).read_line(&mut answer).unwrap();
        assert_eq!(answer, "ready\n", "the lab did not come up, and said why on stderr");
        lab
    }

    /// `run`, started on `host`. As ever, it fails if a process outlives it, on whichever host.
    pub fn on(&self, host: &str, run: Run) -> Run {
        run.under(self.entrance(host))
    }

    /// The words that put a command on `host`.
    pub fn entrance<'l>(&'l self, host: &'l str) -> [&'l OsStr; 4] {
        [SCRIPT.as_ref(), OsStr::new("on"), self.directory.as_ref(), host.as_ref()]
    }

    /// `run`, started on `head` inside `salloc OPTIONS`.
    pub fn in_allocation(&self, options: &[&str], run: Run) -> Run {
        self.on("head", run.under(["salloc", "--quiet"].iter().chain(options)))
    }

    /// Kills every process of the host. Its peers see their connections close.
    pub fn kill(&self, host: &str) {
        self.order("kill", host);
    }

    /// Kills the host as a power cut does: its peers hear nothing.
    pub fn power_off(&self, host: &str) {
        self.cut(host);
        self.kill(host);
    }

    /// Starts a dead host afresh, and plugs it in.
    pub fn boot(&self, host: &str) {
        self.order("boot", host);
    }

    /// Drops all of the host's packets. It runs on, and still sees the shared files.
    pub fn cut(&self, host: &str) {
        self.order("cut", host);
    }

    pub fn heal(&self, host: &str) {
        self.order("heal", host);
    }

    fn order(&self, verb: &str, host: &str) {
        let output =
            Command::new(SCRIPT).arg(verb).arg(&self.directory).arg(host).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    /// The host that a live process runs on.
    pub fn host_of(&self, process: &Process) -> Option<String> {
        let namespace = |pid: &str| fs::read_link(Path::new("/proc").join(pid).join("ns/pid")).ok();
        let wanted = namespace(&process.pid.to_string())?;
        let mut hosts = (1..=self.nodes).map(|node| format!("n{node}")).chain(["head".into()]);
        hosts.find(|host| {
            let init = fs::read_to_string(self.directory.join(format!("{host}.init")));
            init.ok().and_then(|init| namespace(init.split(' ').next()?)).as_ref() == Some(&wanted)
        })
    }
}

impl Drop for Lab {
    /// Waiting closes the script's input first.
    fn drop(&mut self) {
        let _ = self.script.wait();
    }
}
