//! What the running program was linked to call.

use std::fs::File;

use elf::ElfStream;
use elf::endian::AnyEndian;

/// Whether the executable itself names `function` among its dynamic symbols.
pub fn program_imports(function: &str) -> bool {
    let search = || {
        let mut file =
            ElfStream::<AnyEndian, _>::open_stream(File::open("/proc/self/exe").ok()?).ok()?;
        let (symbols, names) = file.dynamic_symbol_table().ok()??;
        symbols
            .iter()
            .find(|symbol| names.get(symbol.st_name as usize).is_ok_and(|name| name == function))
    };
    search().is_some()
}
