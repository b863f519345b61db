//! Build systems find Undying as they would any other MPI.

use std::path::{Path, PathBuf};

use undying_integration_tests::{Outcome, Run, source, undying};

const PROJECT: &str = "cmake_minimum_required(VERSION 3.16)
project(consumer C CXX Fortran)
find_package(MPI 4.1 REQUIRED)
add_executable(from_c ${SOURCES}/sessions.c)
target_link_libraries(from_c MPI::MPI_C)
add_executable(from_fortran ${SOURCES}/bindings.f90)
target_link_libraries(from_fortran MPI::MPI_Fortran)
enable_testing()
foreach(program from_c from_fortran)
  add_test(NAME ${program} COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 2 $<TARGET_FILE:${program}>)
endforeach()
";

/// The prefix lasts as long as the outcome.
fn install() -> (Outcome, PathBuf) {
    let outcome = Run::bare(undying()).args(["install", "prefix"]).succeed();
    let prefix = outcome.path("prefix");
    (outcome, prefix)
}

fn shell(script: &str, prefix: &Path) -> Run {
    Run::bare("sh").args(["-ec", script]).env("PREFIX", prefix).env("SOURCES", source(""))
}

#[test]
fn cmake_finds_every_language_and_the_launcher() {
    let (_kept, prefix) = install();
    let script = r#"cmake -B build -DMPI_HOME="$PREFIX" -DSOURCES="$SOURCES"; cmake --build build; cd build; ctest -V"#;
    let outcome = shell(script, &prefix).file("CMakeLists.txt", PROJECT).succeed();
    assert!(outcome.stdout.contains(prefix.join("bin/mpiexec").to_str().unwrap()), "{outcome}");
    assert!(outcome.stdout.contains("0 tests failed out of 2"), "{outcome}");
}

#[test]
fn pkg_config_and_the_usual_names_work() {
    let (_kept, prefix) = install();
    let script = r#"export PATH="$PREFIX/bin:$PATH" PKG_CONFIG_PATH="$PREFIX/lib/pkgconfig"
        cc "$SOURCES/sessions.c" $(pkg-config --cflags --libs mpi) -o first; ./first
        mpicc -c "$SOURCES/sessions.c"; mpicxx sessions.o -o second; mpirun -np 2 ./second"#;
    assert_eq!(shell(script, &prefix).succeed().stdout, "ok\nok\n");
}

#[test]
fn installing_never_overwrites() {
    let outcome = Run::bare(undying()).args(["install", "."]).file("precious", "data").finish();
    assert!(!outcome.status.success() && !outcome.path("bin").exists(), "{outcome}");
    outcome.assert_says(&["install into", "not empty"]);
}
