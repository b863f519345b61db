//! The command that starts a rank's program.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use undying_os::processors;
use undying_protocol::Rank;
use undying_protocol::launch::{self, APPNUM_VARIABLE, Binding, Launch, Unit};

fn processors_for(Binding { unit, width }: Binding, local_index: usize) -> io::Result<Vec<usize>> {
    let unit_of = match unit {
        Unit::Thread => |processor: usize| processor.to_string(),
        Unit::Core => processors::core_of,
        Unit::Numa => processors::numa_node_of,
        Unit::Socket => processors::socket_of,
    };
    Ok(processors::share(&processors::allowed()?, unit_of, local_index, width as usize))
}

/// `local_index` is the rank's place among those of its host.
pub fn rank_command(launch: &Launch, rank: Rank, local_index: usize) -> io::Result<Command> {
    let (number, program) = launch::program_of(&launch.programs, rank);
    let mut command = Command::new(&program.executable);
    command.args(&program.arguments).env(APPNUM_VARIABLE, number.to_string()).process_group(0);
    if let Some(directory) = &program.directory {
        command.current_dir(directory).env("PWD", directory);
    }
    command.envs(program.environment.iter().cloned());

    let bound = launch.binding.map(|binding| processors_for(binding, local_index)).transpose()?;
    // We raised this limit for our own sockets and pipes. The program gets the user's.
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = launch.open_files.into_iter().chain(maximum).min();
    let confine = move || {
        setrlimit(Resource::Nofile, Rlimit { current, maximum })?;
        bound.as_deref().map_or(Ok(()), processors::confine_to)
    };
    // SAFETY: the closure makes only system calls.
    unsafe { command.pre_exec(confine) };
    Ok(command)
}
