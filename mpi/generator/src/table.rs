//! Reads the tables. Their notation is explained at the top of each.

pub struct Section<T> {
    /// What stands between the brackets.
    pub key: &'static str,
    pub title: &'static str,
    pub rows: Vec<T>,
}

pub struct Constant {
    pub name: &'static str,
    pub value: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Only,
    Blocking,
    Nonblocking,
    Persistent,
}

/// One C function. A row of the table stands for up to six.
#[derive(Clone)]
pub struct Function {
    pub name: String,
    /// The type of its value, unless it returns an error code.
    pub value: Option<&'static str>,
    pub parameters: Vec<Parameter>,
    pub variadic: bool,
    pub form: Form,
    pub implementation: String,
}

#[derive(Clone, Copy)]
pub struct Parameter {
    pub constant: bool,
    pub base: &'static str,
    pub stars: usize,
    pub name: &'static str,
    /// Such as `[]`; empty unless it is an array.
    pub brackets: &'static str,
    pub optional: bool,
}

pub fn constants() -> Vec<Section<Constant>> {
    sections(include_str!("../../table/constants.txt"), |_, row| {
        let (name, value) = row.split_once(' ')?;
        Some(Constant { name, value })
    })
}

/// Each row's functions, the one that the row names first.
pub fn functions() -> Vec<Section<Vec<Function>>> {
    sections(include_str!("../../table/functions.txt"), expand)
}

fn sections<T>(
    text: &'static str,
    parse: impl Fn(&str, &'static str) -> Option<T>,
) -> Vec<Section<T>> {
    let mut sections: Vec<Section<T>> = Vec::new();
    for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        if let Some((key, title)) = line.strip_prefix('[').and_then(|line| line.split_once("] ")) {
            sections.push(Section { key, title, rows: Vec::new() });
        } else {
            let section = sections.last_mut().expect("a table starts with a section");
            section
                .rows
                .push(parse(section.key, line).unwrap_or_else(|| panic!("malformed row: {line}")));
        }
    }
    sections
}

fn expand(module: &str, row: &'static str) -> Option<Vec<Function>> {
    let (row, implementation) =
        row.split_once(" = ").map_or((row, None), |(row, name)| (row, Some(name)));
    let (head, rest) = row.split_once('(')?;
    let (list, flags) = rest.split_once(')')?;
    let (value, name) =
        head.split_once(' ').map_or((None, head), |(value, name)| (Some(value), name));
    let stem = name.split_once('_')?.1.to_lowercase();
    let listed = list.split(", ").filter(|text| !["", "..."].contains(text));
    let first = Function {
        name: name.into(),
        value,
        parameters: listed.map(Parameter::parse).collect::<Option<_>>()?,
        variadic: list.ends_with("..."),
        form: Form::Only,
        implementation: implementation.unwrap_or(&stem).into(),
    };

    let variant = |form, name: String, extra: &[&'static str]| {
        let extra = extra.iter().filter_map(|text| Parameter::parse(text));
        Function {
            name,
            form,
            parameters: first.parameters.iter().copied().chain(extra).collect(),
            ..first.clone()
        }
    };
    let request = ["MPI_Request *request"];
    let persistent: &[_] =
        if module == "point" { &request } else { &["MPI_Info info", request[0]] };
    let forms = match flags {
        "" => vec![first.clone()],
        " +forms" => vec![
            variant(Form::Blocking, name.into(), &[]),
            variant(Form::Nonblocking, format!("MPI_I{stem}"), &request),
            variant(Form::Persistent, format!("{name}_init"), persistent),
        ],
        _ => return None,
    };
    Some(forms.into_iter().flat_map(Function::widths).collect())
}

impl Function {
    /// Only the standard's own names are declared; the rest serve MPICH's language bindings.
    pub fn is_standard(&self) -> bool {
        self.name.starts_with("MPI_")
    }

    pub fn symbols(&self) -> Vec<String> {
        let twin = (!self.name.starts_with("MPII_")).then(|| format!("P{}", self.name));
        [self.name.clone()].into_iter().chain(twin).collect()
    }

    fn widths(self) -> Vec<Function> {
        let (mut narrow, mut wide) = (self.clone(), self);
        for (narrow, wide) in narrow.parameters.iter_mut().zip(&mut wide.parameters) {
            (narrow.base, wide.base) =
                narrow.base.split_once('/').unwrap_or((narrow.base, narrow.base));
        }
        let differ = narrow
            .parameters
            .iter()
            .zip(&wide.parameters)
            .any(|(narrow, wide)| narrow.base != wide.base);
        wide.name += "_c";
        if differ { vec![narrow, wide] } else { vec![narrow] }
    }
}

impl Parameter {
    fn parse(text: &'static str) -> Option<Parameter> {
        let (base, declarator) = text.trim_start_matches("const ").split_once(' ')?;
        let bare = declarator.trim_start_matches('*').trim_end_matches('?');
        let (name, brackets) = bare.split_at(bare.find('[').unwrap_or(bare.len()));
        let (constant, optional) = (text.starts_with("const "), text.ends_with('?'));
        Some(Parameter {
            constant,
            base,
            stars: declarator.matches('*').count(),
            name,
            brackets,
            optional,
        })
    }

    pub fn is_array(&self) -> bool {
        !self.brackets.is_empty()
    }

    pub fn is_scalar(&self) -> bool {
        self.stars == 0 && !self.is_array()
    }
}
