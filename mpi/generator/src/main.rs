//! Rewrites the generated files that are committed.

fn main() -> std::io::Result<()> {
    undying_mpi_generator::committed_files()
        .into_iter()
        .try_for_each(|(path, text)| std::fs::write(path, text))
}
