//! Rank 0 sees the end of its standard input only where that really ends.

use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;

use rustix::fs::OFlags;
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use undying_integration_tests::{Run, Signal, python, resume, undying};

/// The descriptor by which the kernel kills `pid` when its agent dies.
fn lifeline_of(pid: i32) -> Option<String> {
    let mut descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo")).ok()?.flatten();
    let lifeline = descriptors.find(|entry| {
        let info = fs::read_to_string(entry.path()).unwrap_or_default();
        let flags = info.lines().find_map(|line| line.strip_prefix("flags:"));
        let flags = flags.and_then(|flags| u32::from_str_radix(flags.trim(), 8).ok());
        flags.is_some_and(|flags| flags & OFlags::ASYNC.bits() != 0)
    })?;
    Some(format!("/proc/{pid}/fd/{}", lifeline.file_name().display()))
}

/// The reader never calls `MPI_Init`. Holding the lifeline open stretches the moment between the
/// agent's death and its own.
#[test]
fn a_dying_agent_is_neither_the_end_of_input_nor_a_broken_pipe() {
    let job = Run::new(1, "sh").args(["-c", "cat; touch ended"]).stdin("up\n").start();
    job.wait_for_stdout("up");
    let reader = job.find(0, "cat").pid;
    let open = |path: String, writes: bool| {
        let mut options = File::options();
        options.read(!writes).write(writes).custom_flags(OFlags::NONBLOCK.bits() as i32);
        options.open(path).unwrap()
    };
    let lifeline = open(job.wait_for("a lifeline", |_| lifeline_of(reader)), true);
    let mut input = open(format!("/proc/{reader}/fd/0"), false);
    let mut output = open(format!("/proc/{reader}/fd/1"), true);

    let launcher = Pid::from_raw(job.launcher_pid()).unwrap();
    job.signal_launcher(Signal::KILL);
    waitid(WaitId::Pid(launcher), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT).unwrap();
    assert_eq!(input.read(&mut [0]).map_err(|error| error.kind()), Err(ErrorKind::WouldBlock));
    output.write_all(b"more").unwrap();
    drop(lifeline);
    assert!(!job.finish().path("ended").exists());
}

#[test]
fn an_input_that_cannot_be_read_ends_the_job_unless_nohup_left_it() {
    let with = |redirection: &str| {
        let script = format!(r#"exec "$0" run -n 1 cat {redirection}"#);
        Run::bare("sh").args(["-c", &script]).arg(undying()).finish()
    };
    let unreadable = with("</");
    unreadable.assert_exit(1);
    unreadable.assert_says(&["standard input", "directory"]);
    with("0>/dev/null").assert_exit(0);
}

#[test]
fn a_resumed_job_takes_only_the_input_that_it_had() {
    let script = "import os, sys; from mpi4py import MPI
first = len(sys.stdin.buffer.read(100_000)); print('up', flush=True)
while not os.path.exists('go'): MPI.COMM_WORLD.barrier()
print(first + len(sys.stdin.buffer.read()))";
    let input = vec![b'x'; 1_000_000];
    let run = Run::new(1, python()).args(["-c", script]).stdin(input.clone());
    let job = run.options(["--job-dir", "job", "--checkpoint-every", "1h"]).start();
    job.wait_for_stdout("up");
    job.signal_launcher(Signal::TERM);
    let stopped = job.finish();
    fs::write(stopped.path("go"), "").unwrap();
    let resume = |input: &[u8]| resume(&stopped.path("job")).stdin(input).finish();
    for (wrong, words) in
        [(&[][..], "ends after 0"), (&input[..9], "ends after 9"), (b"y", "differs")]
    {
        let refused = resume(wrong);
        refused.assert_exit(1);
        refused.assert_says(&["standard input", words]);
    }
    let resumed = resume(&input);
    resumed.assert_exit(0);
    assert_eq!(resumed.stdout, "1000000\n");
}
