//! Running under a wrapper.
//!
//! A script would see its child die and run on. So the process that it waits for stays behind as
//! a stub, which starts each incarnation of the rank, and ends as the rank did when the job is over.

use std::ffi::{CStr, OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use undying_log::{Seat, Start};
use undying_os::{descriptor, process};
use undying_protocol::control::Report;
use undying_tether::Tether;

/// How this process began, as far as the program may have changed it since.
struct Origin {
    directory: Option<PathBuf>,
    descriptors: Vec<i32>,
}

static ORIGIN: OnceLock<Origin> = OnceLock::new();

/// Whether starting the user's command again would redo something that a wrapper did for us.
fn is_wrapped(tether: &Tether) -> bool {
    if tether.board().started().pid != process::real_pid() {
        return true;
    }
    let agent = tether.host.descriptors.agent;
    let is_redirected = |stream: usize| {
        let pipe = tether.orders().standard_streams[stream].load(Relaxed);
        fs::read_link(format!("/proc/self/fd/{stream}")).ok()
            != fs::read_link(format!("/proc/{agent}/fd/{pipe}")).ok()
    };
    tether.orders().start().pid == 0 && (is_redirected(1) || is_redirected(2))
}

/// Does not return if a snapshot is to be the rank, and only needs this process as its stub.
pub(super) fn note_origin(tether: &'static Tether) {
    if tether.board().seat() == Seat::Open && is_wrapped(tether) {
        let directory = fs::read_link("/proc/self/cwd").ok();
        let origin = ORIGIN.get_or_init(|| Origin { directory, descriptors: descriptor::all() });
        if undying_recorder::is_wanted_as_stub() && tether.board().take_seat() {
            announce(tether);
            serve(tether, origin);
        }
    }
}

fn announce(tether: &Tether) {
    let stub = process::real_pid();
    tether.board().stub.store(stub, SeqCst);
    let _ = process::adopt_orphans();
    tether.ask(Report::Stub { pid: stub });
}

/// Returns in the process that is to be the rank.
pub(super) fn leave_behind_if_wrapped(tether: &'static Tether) {
    let Some(origin) = ORIGIN.get().filter(|_| tether.board().stub.load(SeqCst) == 0) else {
        return;
    };
    announce(tether);
    // A fork would lose the program's threads. Then the rank is started afresh, and replays.
    let forked = (!undying_recorder::has_own_threads()).then(undying_checkpoint::fork_detached);
    match forked {
        Some(Ok(undying_checkpoint::Forked::Copy)) => {
            tether.board().replace_start(process::real_pid());
            if tether.arm_lifeline().is_err() {
                process::exit_now(1);
            }
            return undying_recorder::rearm_after_fork();
        }
        Some(Ok(undying_checkpoint::Forked::Original { copy })) => {
            tether.board().replace_start(copy)
        }
        _ => tether.report(Report::StartAfresh),
    }
    serve(tether, origin)
}

extern "C" fn on_child(_: i32) {
    if let Some(tether) = undying_tether::get() {
        tether.signals().orders.ring();
    }
}

/// Drops what the program set up before `MPI_Init`, which is now the rank's alone.
fn shed_program(origin: &Origin) {
    let _ = rustix::thread::set_name(c"undying-stub");
    let own = descriptor::first_high();
    for descriptor in descriptor::all() {
        if descriptor < own && !origin.descriptors.contains(&descriptor) {
            // SAFETY: the program's code does not run on this thread again.
            unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
    let handler: extern "C" fn(i32) = on_child;
    // SAFETY: the handler makes only atomic operations and a system call.
    unsafe {
        for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT] {
            libc::signal(signal, libc::SIG_DFL);
        }
        libc::signal(libc::SIGCHLD, handler as libc::sighandler_t);
        // Slurm sends these to every process of a step. They are meant for the rank.
        for signal in [libc::SIGUSR1, libc::SIGUSR2] {
            if libc::signal(signal, handler as libc::sighandler_t) == libc::SIG_IGN {
                libc::signal(signal, libc::SIG_IGN);
            }
        }
    }
}

fn serve(tether: &'static Tether, origin: &Origin) -> ! {
    shed_program(origin);
    let stub = process::real_pid();
    let code = tether.await_orders(|orders| {
        while process::reap(|pid, status| tether.report(Report::Ended { pid, status })) {}
        let Start { incarnation, pid } = orders.start();
        if pid == stub && incarnation > tether.board().started().incarnation {
            let started = same_command(origin).and_then(|command| {
                undying_tether::start_incarnation(command, &tether.host, tether.rank, incarnation)
            });
            if let Err(error) = started {
                tether.report(Report::SpawnFailed { reason: error.to_string() });
            }
        }
        orders.released.load(SeqCst).then(|| orders.exit_code.load(SeqCst))
    });
    process::exit_now(code)
}

fn strings(path: &str) -> std::io::Result<Vec<OsString>> {
    let bytes = fs::read(path)?;
    let joined = bytes.strip_suffix(b"\0").unwrap_or(&bytes);
    Ok(joined.split(|&byte| byte == 0).map(|text| OsStr::from_bytes(text).to_owned()).collect())
}

/// The command that started this process, spelled the same, so that the stack is laid out the same.
fn same_command(origin: &Origin) -> std::io::Result<Command> {
    // SAFETY: the kernel gives every process this string, and it lasts as long as the stack.
    let path = OsStr::from_bytes(
        unsafe { CStr::from_ptr(libc::getauxval(libc::AT_EXECFN) as _) }.to_bytes(),
    );
    let directory = origin.directory.clone().unwrap_or_default();
    let mut arguments = strings("/proc/self/cmdline")?;
    if fs::canonicalize(directory.join(path)).ok() != fs::read_link("/proc/self/exe").ok() {
        // It is a script, and the kernel will put its interpreter in front again.
        let script = arguments.iter().position(|argument| argument == path).unwrap_or(0);
        arguments.drain(..script);
    }
    let mut command = Command::new(if path.as_bytes().contains(&b'/') {
        path.into()
    } else {
        PathBuf::from(".").join(path)
    });
    command.arg0(&arguments[0]).args(&arguments[1..]).current_dir(directory);
    let environment = strings("/proc/self/environ")?;
    let texts =
        environment.into_iter().filter_map(|text| std::ffi::CString::new(text.as_bytes()).ok());
    let mut pointers: Vec<_> = texts.map(std::ffi::CString::into_raw).collect();
    pointers.push(std::ptr::null_mut());
    // `Command::envs` would sort the variables, and programs can see their order.
    // SAFETY: the strings and their list are leaked, and nothing else here reads the environment.
    unsafe { libc::environ = pointers.leak().as_mut_ptr() };
    Ok(command)
}
