//! The shape of the code: no import cycles, and one module of marks. It reads the sources as text,
//! and skips test code.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

const CRATES: [&str; 8] = [
    "model",
    "translate",
    "engine",
    "keys",
    "syncer",
    "lifecycle",
    "cmd",
    "helper",
];

type Graph = BTreeMap<String, BTreeSet<String>>;

/// The words and punctuation of a file, without comment lines and without the items under
/// `#[cfg(test)]` or `#[test]`. It relies on rustfmt: an item ends at the first line with its own
/// indentation that ends in `;` or `}`.
fn tokens(source: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    let mut skipping = None;
    for line in source
        .lines()
        .filter(|line| !line.trim_start().starts_with("//"))
    {
        let indent = line.len() - line.trim_start().len();
        if let Some(own) = skipping {
            skipping = skipping.filter(|_| indent != own || !line.ends_with([';', '}', ',']));
        } else if ["#[cfg(test)]", "#[test]", "#[tokio::test"]
            .iter()
            .any(|mark| line.trim_start().starts_with(mark))
        {
            skipping = Some(indent);
        } else {
            let is_gap = |c: char| !c.is_alphanumeric() && c != '_';
            for piece in line.split_inclusive(is_gap) {
                let (word, gap) = piece.split_at(piece.trim_end_matches(is_gap).len());
                tokens.extend(
                    [word, gap.trim()]
                        .into_iter()
                        .filter(|token| !token.is_empty()),
                );
            }
        }
    }
    tokens
}

/// The first step of each path in `a::b` or `{a::b, c}`.
fn first_steps<'a>(tokens: &[&'a str]) -> Vec<&'a str> {
    let mut steps = tokens[..1].to_vec();
    let mut depth = 0;
    for pair in tokens.windows(2) {
        depth += i32::from(pair[0] == "{") - i32::from(pair[0] == "}");
        match (depth, pair[0]) {
            (0, _) => break,
            (1, "{" | ",") => steps.push(pair[1]),
            _ => {}
        }
    }
    steps
}

fn declared_modules<'a>(tokens: &[&'a str]) -> Vec<&'a str> {
    tokens
        .windows(3)
        .filter(|it| it[0] == "mod" && it[2] == ";")
        .map(|it| it[1])
        .collect()
}

/// The names at the crate's root that a module and its children use. `depth` is 1 for a top-level
/// module.
fn root_names(module: &Path, depth: usize) -> BTreeSet<String> {
    let source = fs::read_to_string(module.with_extension("rs"))
        .or_else(|_| fs::read_to_string(module.join("mod.rs")));
    let source = source.unwrap_or_else(|error| panic!("{}: {error}", module.display()));
    let tokens = tokens(&source);
    let mut names = BTreeSet::new();
    for prefix in [vec!["crate", ":", ":"], ["super", ":", ":"].repeat(depth)] {
        let starts = (0..tokens.len()).filter(|at| tokens[*at..].starts_with(&prefix));
        names.extend(
            starts
                .flat_map(|at| first_steps(&tokens[at + prefix.len()..]))
                .map(str::to_owned),
        );
    }
    names.extend(
        declared_modules(&tokens)
            .into_iter()
            .flat_map(|child| root_names(&module.join(child), depth + 1)),
    );
    names
}

fn graph(root: &Path) -> Graph {
    let source = fs::read_to_string(root).unwrap();
    let tokens = tokens(&source);
    let modules = declared_modules(&tokens);
    // What the root imports from a module, such as `Config`, counts as that module.
    let mut homes: BTreeMap<&str, &str> = modules.iter().map(|module| (*module, *module)).collect();
    for statement in tokens.split(|token| *token == ";") {
        let path = statement.iter().skip_while(|token| **token != "use");
        let mut words = path.filter(|it| {
            it.starts_with(char::is_alphabetic) && !["use", "self", "crate"].contains(it)
        });
        if let Some(module) = words.next().filter(|first| modules.contains(first)) {
            homes.extend(
                words
                    .filter(|word| !modules.contains(word))
                    .map(|word| (*word, *module)),
            );
        }
    }
    let uses = |module: &str| {
        let names = root_names(&root.with_file_name(module), 1);
        names
            .iter()
            .filter_map(|name| homes.get(&**name))
            .filter(|it| **it != module)
            .map(|&it| it.into())
            .collect()
    };
    modules
        .iter()
        .map(|&module| (module.into(), uses(module)))
        .collect()
}

/// Every path that begins at the first token, which may be `a::b` or `{a::b, c}`. Returns how many
/// tokens that took.
fn expand<'a>(tokens: &[&'a str], mut path: Vec<&'a str>, found: &mut Vec<Vec<&'a str>>) -> usize {
    if tokens[0] == "{" {
        let mut at = 0;
        while tokens[at] != "}" {
            at += 1;
            if tokens[at] != "}" {
                at += expand(&tokens[at..], path.clone(), found);
            }
        }
        return at + 1;
    }
    match tokens[0] {
        "crate" => path.clear(),
        "super" => drop(path.pop()),
        "self" => {}
        name => path.push(name),
    }
    if tokens[1..].starts_with(&[":", ":"]) {
        return 3 + expand(&tokens[3..], path, found);
    }
    found.push(path);
    1
}

/// Adds the file of a module, and those below it, each with the files that it declares or uses.
fn add_files(source: &Path, module: &[&str], graph: &mut Graph) {
    let file = |module: &[&str]| source.join(module.join("/")).with_extension("rs");
    let text = fs::read_to_string(file(module)).unwrap();
    let tokens = tokens(&text);
    let mut paths = Vec::new();
    for child in declared_modules(&tokens) {
        paths.push([module, &[child]].concat());
        add_files(source, &[module, &[child]].concat(), graph);
    }
    for at in 1..tokens.len() {
        let is_path = ["crate", "super", "self"].contains(&tokens[at])
            && tokens[at + 1..].starts_with(&[":", ":"]);
        if is_path && tokens[at - 1] != ":" {
            expand(&tokens[at..], module.to_vec(), &mut paths);
        }
    }
    let home = |path: &Vec<&str>| {
        let length = (1..=path.len()).rfind(|length| file(&path[..*length]).exists())?;
        Some(path[..length].join("/"))
    };
    let own = module.join("/");
    graph.insert(
        own.clone(),
        paths
            .iter()
            .filter_map(home)
            .filter(|other| *other != own)
            .collect(),
    );
}

/// What is left once every module that uses no other, or that no other uses, has been taken away.
fn cycles(mut graph: Graph) -> Graph {
    loop {
        let before = graph.clone();
        graph.retain(|module, used| {
            used.retain(|other| before.contains_key(other));
            !used.is_empty() && before.values().any(|used| used.contains(module))
        });
        if graph == before {
            return graph;
        }
    }
}

#[test]
fn no_crate_has_an_import_cycle() {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let roots = CRATES
        .iter()
        .flat_map(|name| ["lib.rs", "main.rs"].map(|file| Path::new(name).join("src").join(file)));
    let found = roots
        .filter(|root| workspace.join(root).exists())
        .map(|root| (cycles(graph(&workspace.join(&root))), root));
    let found: Vec<(Graph, PathBuf)> = found.filter(|(cycles, _)| !cycles.is_empty()).collect();
    assert!(found.is_empty(), "these modules use each other: {found:?}");
}

#[test]
fn pod_has_no_cycle_among_its_files_and_uses_no_feature() {
    let mut files = Graph::new();
    add_files(
        &Path::new(env!("CARGO_MANIFEST_DIR")).join("src"),
        &["pod"],
        &mut files,
    );
    assert!(
        files["pod/create/operator"].contains("pod/create/patched"),
        "imports are not being read"
    );
    assert_eq!(cycles(files.clone()), Graph::new());

    let features = [
        "checkpoint",
        "debug",
        "features",
        "placement",
        "sleep",
        "volume_sync",
        "wait",
    ];
    for (file, used) in &files {
        let feature = used
            .iter()
            .find(|path| features.contains(&path.split('/').next().unwrap()));
        assert_eq!(feature, None, "{file} uses a feature");
    }
}

#[test]
fn cycle_through_a_re_export_is_found() {
    let mut graph = graph(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src/lib.rs"));
    assert!(graph["pod"].contains("config"), "pod uses crate::Config");
    assert!(!graph.contains_key("testing"));
    graph.get_mut("config").unwrap().insert("pod".into());
    assert!(cycles(graph).contains_key("pod"));
}

#[test]
fn every_mark_is_defined_in_one_module() {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let mut left: Vec<PathBuf> = CRATES
        .iter()
        .map(|name| workspace.join(name).join("src"))
        .collect();
    while let Some(path) = left.pop() {
        let name = path.file_stem().unwrap().to_str().unwrap();
        if ["marks", "simulation"].contains(&name) || name.ends_with("tests") {
            continue;
        }
        if let Ok(entries) = fs::read_dir(&path) {
            left.extend(entries.map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let code = tokens(&fs::read_to_string(&path).unwrap()).concat();
            let constant = code.match_indices(r#"&str="podsyncer.dev/"#).next();
            assert_eq!(
                constant,
                None,
                "{} defines a key outside model::marks",
                path.display()
            );
        }
    }
}
