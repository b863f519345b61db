//! `mpi.h`.

use crate::REPAIR;
use crate::table::{self, Constant, Function, Parameter};

pub fn header() -> String {
    let mut text = format!(
        "/* Undying's MPI header, with the MPICH ABI. Generated from mpi/table by `{REPAIR}`. */\n\n\
         #ifndef MPI_INCLUDED\n#define MPI_INCLUDED\n\n#ifdef __cplusplus\nextern \"C\" {{\n#endif\n\n{}",
        include_str!("../../table/types.h")
    );
    for section in table::constants() {
        text += &format!("\n/* {} */\n", section.title);
        for Constant { name, value } in section.rows {
            // A plain integer must stay usable in `#if`.
            text += &match section.key {
                "int" if value.starts_with('-') => format!("#define {name} ({value})\n"),
                "int" => format!("#define {name} {value}\n"),
                cast => format!("#define {name} (({cast}){value})\n"),
            };
        }
    }
    for section in table::functions() {
        let prototypes: String = section
            .rows
            .iter()
            .flatten()
            .filter(|function| function.is_standard())
            .map(prototypes)
            .collect();
        if !prototypes.is_empty() {
            let caveat = if section.key.is_empty() {
                ": each raises MPI_ERR_UNSUPPORTED_OPERATION"
            } else {
                ""
            };
            text += &format!("\n/* {}{caveat} */\n{prototypes}", section.title);
        }
    }
    text + "\n#ifdef __cplusplus\n}\n#endif\n\n#endif\n"
}

fn declaration(&Parameter { constant, base, stars, name, brackets, .. }: &Parameter) -> String {
    // GCC warns when MPI_STATUSES_IGNORE is passed for an array.
    let (stars, brackets) = if base == "MPI_Status" { (1, "") } else { (stars, brackets) };
    format!("{}{base} {}{name}{brackets}", if constant { "const " } else { "" }, "*".repeat(stars))
}

fn prototypes(function: &Function) -> String {
    let mut parameters: Vec<_> = function.parameters.iter().map(declaration).collect();
    if function.variadic {
        parameters.push("...".into());
    }
    let list = if parameters.is_empty() { "void".into() } else { parameters.join(", ") };
    let value = function.value.unwrap_or("int");
    function.symbols().iter().map(|symbol| format!("{value} {symbol}({list});\n")).collect()
}
