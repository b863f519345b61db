//! `mpif.h`, the `mpi` module, and the C source of the bindings behind both.

use crate::table::{self, Constant, Function, Parameter};

/// Written by hand in `table/fortran.c`.
const HAND_WRITTEN: [&str; 6] =
    ["Comm_set_attr", "Comm_get_attr", "Type_set_attr", "Type_get_attr", "Attr_put", "Attr_get"];
/// Parts of the names of functions whose C prototype gives no Fortran subroutine.
const ABSENT: [&str; 15] = [
    "MPI_T_",
    "c2f",
    "f2c",
    "f08",
    "toint",
    "fromint",
    "Abi_",
    "Pcontrol",
    "MPI_Address",
    "Type_hvector",
    "Type_hindexed",
    "Type_struct",
    "Type_extent",
    "Type_lb",
    "Type_ub",
];
const LOGICALS: [&str; 7] =
    ["flag", "reorder", "commute", "high", "periods", "remain_dims", "weighted"];

pub fn include_file() -> String {
    let mut text = String::from("! Undying's mpif.h, for fixed and free source form.\n");
    let constants = table::constants().into_iter().flat_map(|section| section.rows);
    for Constant { name, value } in
        constants.filter(|constant| !constant.name.starts_with("MPI_T_"))
    {
        let value = value
            .strip_prefix("0x")
            .map_or_else(|| value.parse(), |hex| i64::from_str_radix(hex, 16));
        let value = value.expect("a constant is an integer") as i32;
        // A Fortran string has no terminator.
        let terminator = name.starts_with("MPI_MAX_") && !name.starts_with("MPI_MAX_INFO");
        text +=
            &format!("      INTEGER, PARAMETER :: {name} = {}\n", value - i32::from(terminator));
    }
    text + include_str!("../../table/fortran.h")
}

pub fn module() -> String {
    let mut text = String::from("module mpi\n  implicit none\n  include 'mpif.h'\n  interface\n");
    for (function, _) in functions().filter(|(_, supported)| *supported) {
        let parameters = parameters(&function);
        let names: String =
            parameters.iter().map(|parameter| format!("{}, &\n", parameter.name)).collect();
        let declarations: String =
            parameters.iter().map(|parameter| declaration(&function, parameter)).collect();
        for symbol in function.symbols() {
            text += &format!(
                "subroutine {symbol}({names}ierror)\n{declarations}integer :: ierror\nend subroutine\n"
            );
        }
    }
    text += "  end interface\n";
    let kinds = [
        ("integer", &[1, 2, 4, 8][..]),
        ("real", &[4, 8]),
        ("complex", &[4, 8]),
        ("logical", &[4]),
        ("character", &[1]),
    ];
    let (mut names, mut bodies) = (String::new(), String::new());
    for (base, kind) in
        kinds.iter().flat_map(|(base, kinds)| kinds.iter().map(move |kind| (base, kind)))
    {
        names += &format!("module procedure mpi_sizeof_{base}{kind}\n");
        bodies += &format!(
            "subroutine mpi_sizeof_{base}{kind}(x, size, ierror)\n{base}(kind={kind}), intent(in) :: x(..)\n\
             integer, intent(out) :: size, ierror\nsize = storage_size(x) / 8\nierror = 0\nend subroutine\n"
        );
    }
    format!("{text}interface MPI_Sizeof\n{names}end interface\ncontains\n{bodies}end module\n")
}

pub fn bindings() -> String {
    let generated =
        functions().filter(|(function, _)| !HAND_WRITTEN.contains(&&function.name[4..]));
    let bindings = generated.map(|(function, supported)| binding(&function, supported));
    format!("{}\n{}", include_str!("../../table/fortran.c"), bindings.collect::<String>())
}

/// The subroutines, each with whether it is supported.
fn functions() -> impl Iterator<Item = (Function, bool)> {
    let all = table::functions().into_iter().flat_map(|section| {
        section.rows.into_iter().flatten().map(move |function| (function, !section.key.is_empty()))
    });
    all.filter(|(function @ Function { name, value, .. }, _)| {
        function.is_standard()
            && value.is_none()
            && !name.ends_with("_c")
            && !ABSENT.iter().any(|part| name.contains(part))
    })
}

fn is_command_line(parameter: &Parameter) -> bool {
    ["argc", "argv"].contains(&parameter.name)
}

fn parameters(function: &Function) -> Vec<Parameter> {
    function.parameters.iter().copied().filter(|parameter| !is_command_line(parameter)).collect()
}

fn declaration(
    function: &Function,
    parameter @ &Parameter { name, base, .. }: &Parameter,
) -> String {
    let old_style =
        ["MPI_Keyval_create", "MPI_Attr_put", "MPI_Attr_get"].contains(&function.name.as_str());
    let (kind, shape) = match (base, parameter.is_array()) {
        ("void", _) if ["attribute_val", "extra_state"].contains(&name) => {
            (if old_style { "integer" } else { "integer(8)" }, "")
        }
        ("void", _) => {
            return format!("!GCC$ ATTRIBUTES NO_ARG_CHECK :: {name}\ntype(*) :: {name}(*)\n");
        }
        _ if base.contains("_function") => ("external", ""),
        ("char", _) => ("character(*)", ""),
        ("MPI_Status", false) => ("integer", "(5)"),
        ("MPI_Status", true) => ("integer", "(5, *)"),
        _ if parameter.brackets == "[][3]" => ("integer", "(3, *)"),
        (_, array) => {
            let wide = ["MPI_Aint", "MPI_Count"].contains(&base);
            let kind = if LOGICALS.contains(&name) {
                "logical"
            } else if wide {
                "integer(8)"
            } else {
                "integer"
            };
            (kind, if array { "(*)" } else { "" })
        }
    };
    format!("{kind} :: {name}{shape}\n")
}

/// The parts of one binding's C source.
#[derive(Default)]
struct Binding {
    declared: Vec<String>,
    lengths: String,
    before: String,
    passed: Vec<String>,
    after: String,
}

impl Binding {
    fn pass(&mut self, function: &str, parameter @ &Parameter { name, base, .. }: &Parameter) {
        if is_command_line(parameter) {
            return self.passed.push("0".into());
        }
        self.declared.push(format!(
            "{} *{name}",
            if parameter.is_array() && base != "int" || name == "ranges" { "void" } else { base }
        ));
        if base == "char" {
            self.lengths += &format!(", size_t {name}_len");
        }
        let about_requests = ["any", "some"].iter().any(|ending| function.ends_with(ending));
        let passed = match (base, name) {
            ("char", _) if parameter.constant => {
                self.before += &format!("char {name}_c[{name}_len + 1]; ");
                format!("trimmed({name}_c, {name}, {name}_len)")
            }
            ("char", _) => {
                self.before += &format!("char {name}_c[ROOM] = UNSET; ");
                self.after += &format!(" pad({name}, {name}_len, {name}_c);");
                format!("{name}_c")
            }
            // These count the terminator in C, and 0 asks for the length alone.
            (_, "buflen" | "pset_len") => {
                self.before += &format!("int {name}_c = *{name} + (*{name} > 0); ");
                self.after += &format!(" if ({name}_c > 0) *{name} = {name}_c - 1;");
                format!("&{name}_c")
            }
            (_, "index" | "array_of_indices") if about_requests => {
                // A call that refuses its arguments leaves the count unset.
                let listed =
                    "*ierror == MPI_SUCCESS || *ierror == MPI_ERR_IN_STATUS ? *outcount : 0";
                let count = if name == "index" { "1" } else { listed };
                self.after += &format!(" count_from_one({name}, {count});");
                name.into()
            }
            // Fortran has no way to receive the address.
            (_, "buffer_addr") => "&(void *){0}".into(),
            (_, "extra_state") if function == "MPI_Grequest_start" => {
                self.after += " if (*ierror == MPI_SUCCESS) MPII_Grequest_set_lang_f77(*request);";
                name.into()
            }
            (_, "extra_state") => {
                let keyval = self.passed.last().expect("the key precedes its state");
                self.after += &format!(
                    " if (*ierror == MPI_SUCCESS) MPII_Keyval_set_proxy(*{keyval}, copy_proxy, delete_proxy);"
                );
                format!(
                    "kept({name}, sizeof({}))",
                    if function == "MPI_Keyval_create" { "int" } else { "MPI_Aint" }
                )
            }
            _ if parameter.is_scalar() => format!("*{name}"),
            _ if ["void", "MPI_Status"].contains(&base) || name.ends_with("weights") => {
                format!("unmarked({name})")
            }
            _ => name.into(),
        };
        self.passed.push(passed);
    }

    /// A function that is left out looks only at its communicator.
    fn ignore(&mut self, parameter @ &Parameter { name, base, .. }: &Parameter) {
        self.declared.push(format!("int *{name}"));
        self.passed.push(if base == "MPI_Comm" && parameter.is_scalar() {
            format!("*{name}")
        } else {
            "0".into()
        });
    }
}

fn binding(function: &Function, supported: bool) -> String {
    let mut binding = Binding::default();
    for parameter in &function.parameters {
        if supported { binding.pass(&function.name, parameter) } else { binding.ignore(parameter) }
    }
    let Binding { mut declared, lengths, before, passed, after } = binding;
    declared.push("int *ierror".into());
    let (name, declared, passed) = (&function.name, declared.join(", "), passed.join(", "));
    format!(
        "BINDING(void, {}, {declared}{lengths}) {{ {before}*ierror = {name}({passed});{after} }}\n",
        name[4..].to_lowercase()
    )
}
