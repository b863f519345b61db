//! The library's constants and entry points. An entry point wraps each C argument in a type of
//! `mpi/src/arguments` that knows the argument's name, and calls the implementation.

use crate::table::{self, Constant, Form, Function, Parameter};

const HANDLES: [&str; 10] = [
    "MPI_Comm",
    "MPI_Datatype",
    "MPI_Errhandler",
    "MPI_Group",
    "MPI_Info",
    "MPI_Message",
    "MPI_Op",
    "MPI_Request",
    "MPI_Session",
    "MPI_Win",
];

pub fn constants() -> String {
    let rows = table::constants().into_iter().flat_map(|section| section.rows);
    rows.map(|Constant { name, value }| format!("pub const {name}: i32 = {value}i64 as i32;\n"))
        .collect()
}

pub fn entry_points() -> String {
    let mut text = String::new();
    for section in table::functions() {
        for function in section.rows.iter().flatten() {
            let names: Vec<_> = function
                .parameters
                .iter()
                .map(|parameter| format!("r#{}", parameter.name))
                .collect();
            let declared = names
                .iter()
                .zip(&function.parameters)
                .map(|(name, parameter)| format!("{name}: {}", rust_type(parameter)));
            let signature = format!(
                "({}) -> {}",
                declared.collect::<Vec<_>>().join(", "),
                scalar_type(function.value.unwrap_or("int"))
            );
            let names = names.join(", ");
            let body = match (section.key, function.value) {
                // The tools interface only returns codes: it has no error handlers.
                ("", _) if function.name == "MPI_T_init_thread" => {
                    "crate::abi::MPI_T_ERR_CANNOT_INIT".into()
                }
                ("", _) if function.name.starts_with("MPI_T_") => {
                    "crate::abi::MPI_T_ERR_NOT_INITIALIZED".into()
                }
                ("", _) => format!(
                    "unsupported({:?}, {}, {:?})",
                    function.name,
                    owner(function),
                    section.title
                ),
                (module, Some(_)) => {
                    format!("calls::{module}::{}({names})", function.implementation)
                }
                (module, None) => format!(
                    "Call::run({:?}, {}, |call| unsafe {{ calls::{module}::{}(call, {}) }})",
                    function.name,
                    owner(function),
                    function.implementation,
                    arguments(function).join(", ")
                ),
            };
            // Both symbols jump to one body, which a profiler's own MPI_ symbol cannot displace.
            let shared = format!("enter_{}", function.name);
            text += &format!(
                "#[inline(never)]\nunsafe extern \"C\" fn {shared}{signature} {{ {body} }}\n"
            );
            for symbol in function.symbols() {
                text += &format!(
                    "#[unsafe(no_mangle)]\nunsafe extern \"C\" fn {symbol}{signature} {{ unsafe {{ {shared}({names}) }} }}\n"
                );
            }
        }
    }
    text
}

/// The handle whose error handler answers for the call.
fn owner(function: &Function) -> String {
    let owns = |parameter: &&Parameter| {
        parameter.is_scalar()
            && ["MPI_Comm", "MPI_Session", "MPI_Errhandler"].contains(&parameter.base)
    };
    function
        .parameters
        .iter()
        .find(owns)
        .map_or("NO_OWNER".into(), |parameter| format!("r#{}", parameter.name))
}

fn arguments(function: &Function) -> Vec<String> {
    let own = function
        .parameters
        .iter()
        .rposition(|parameter| parameter.base == "MPI_Comm")
        .map_or(0, |last| last + 1);
    let (mut rest, extra) = if function.form == Form::Only {
        (&function.parameters[..], &[][..])
    } else {
        function.parameters.split_at(own)
    };
    let mut arguments = Vec::new();
    while !rest.is_empty() {
        let (argument, used) = buffer(rest).unwrap_or_else(|| (argument(&rest[0]), 1));
        arguments.push(argument);
        rest = &rest[used..];
    }
    arguments.extend(match (function.form, extra.last()) {
        (Form::Blocking, _) => Some("Form::Blocking".into()),
        (Form::Nonblocking, Some(request)) => {
            Some(format!("Form::Nonblocking({})", argument(request)))
        }
        (Form::Persistent, Some(request)) => {
            Some(format!("Form::Persistent({})", argument(request)))
        }
        _ => None,
    });
    arguments
}

/// Gathers the parameters that together describe one buffer, and says how many they are.
fn buffer(parameters: &[Parameter]) -> Option<(String, usize)> {
    let is_address = |parameter: &Parameter| parameter.base == "void";
    let is_integer =
        |parameter: &Parameter| ["int", "MPI_Aint", "MPI_Count"].contains(&parameter.base);
    let is_type = |parameter: &Parameter| parameter.base == "MPI_Datatype";
    match parameters {
        [address, count, datatype, ..]
            if is_address(address)
                && is_integer(count)
                && count.is_scalar()
                && is_type(datatype) =>
        {
            let [address_text, count_text, datatype_text] =
                [address, count, datatype].map(argument);
            let fields = format!(
                "address: {address_text}, count: {count_text}, count_name: {:?}, datatype: {datatype_text}",
                count.name
            );
            Some((format!("Buffer {{ {fields} }}"), 3))
        }
        [address, counts, displacements, datatypes, ..]
            if is_address(address)
                && counts.is_array()
                && displacements.is_array()
                && is_type(datatypes) =>
        {
            let [address, counts, displacements, datatypes] =
                [address, counts, displacements, datatypes].map(argument);
            let fields = format!(
                "address: {address}, counts: {counts}, displacements: {displacements}, datatypes: {datatypes}"
            );
            Some((format!("Blocks {{ {fields} }}"), 4))
        }
        _ => None,
    }
}

fn argument(parameter: &Parameter) -> String {
    let Parameter { name, base, .. } = parameter;
    let wrap = |wrapper: &str, then: &str| format!("{wrapper}::new(r#{name}, {name:?}){then}");
    match *base {
        _ if parameter.is_scalar() && HANDLES.contains(base) => wrap("Handle", ""),
        _ if parameter.is_scalar() => format!("r#{name}.into()"),
        _ if callback_type(base).is_some() || parameter.optional || parameter.stars > 1 => {
            format!("r#{name}")
        }
        "MPI_Datatype" if parameter.is_array() => wrap("Array", ""),
        _ if parameter.is_array() => wrap("Array", ".into()"),
        "void" => wrap("Address", ""),
        "char" => wrap("Text", ""),
        _ => wrap("Pointer", "?.into()"),
    }
}

fn rust_type(parameter: &Parameter) -> String {
    if let Some(callback) = callback_type(parameter.base) {
        return format!("Option<callback::{callback}>");
    }
    let element =
        if parameter.brackets == "[][3]" { "[i32; 3]" } else { scalar_type(parameter.base) };
    "*mut ".repeat(parameter.stars + usize::from(parameter.is_array())) + element
}

fn scalar_type(base: &str) -> &'static str {
    match base {
        "void" | "char" => "u8",
        "double" => "f64",
        "MPI_Aint" | "MPI_Count" | "MPI_Offset" => "i64",
        "MPI_File" => "usize",
        "MPI_Status" | "MPI_F08_status" => "RawStatus",
        "int" | "MPI_Fint" | "MPIX_Stream" => "i32",
        _ if HANDLES.contains(&base) => "i32",
        _ if base.starts_with("MPI_T_") => "usize",
        _ => panic!("the table uses the unknown type {base}"),
    }
}

/// The name in `mpi/src/callback.rs` of a C function type.
fn callback_type(base: &str) -> Option<&'static str> {
    let endings = [
        ("User_function", "Reduce"),
        ("User_function_c", "ReduceLarge"),
        ("User_function_x", "ReduceWithState"),
        ("Op_proxy", "ReduceProxy"),
        ("errhandler_function", "Handler"),
        ("errhandler_function_x", "HandlerWithState"),
        ("Errhandler_proxy", "HandlerProxy"),
        ("Destructor_function", "Destructor"),
        ("copy_attr_function", "CopyAttribute"),
        ("Copy_function", "CopyAttribute"),
        ("Copy_proxy", "CopyProxy"),
        ("delete_attr_function", "DeleteAttribute"),
        ("Delete_function", "DeleteAttribute"),
        ("Delete_proxy", "DeleteProxy"),
        ("query_function", "Query"),
        ("free_function", "Free"),
        ("cancel_function", "Cancel"),
    ];
    let known = endings.iter().find(|(ending, _)| base.ends_with(ending)).map(|(_, name)| *name);
    known.or(base.contains("_function").then_some("Unused"))
}
