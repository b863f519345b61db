//! `mpi.h`.

use crate::REPAIR;
use crate::table::{self, Constant, Function};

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

fn prototypes(function: &Function) -> String {
    let mut parameters: Vec<_> = function
        .parameters
        .iter()
        .map(|parameter| {
            let qualifier = if parameter.constant { "const " } else { "" };
            format!(
                "{qualifier}{} {}{}{}",
                parameter.base,
                "*".repeat(parameter.stars),
                parameter.name,
                parameter.brackets
            )
        })
        .collect();
    if function.variadic {
        parameters.push("...".into());
    }
    let list = if parameters.is_empty() { "void".into() } else { parameters.join(", ") };
    let value = function.value.unwrap_or("int");
    function.symbols().iter().map(|symbol| format!("{value} {symbol}({list});\n")).collect()
}
