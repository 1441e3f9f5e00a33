//! Which module of a crate uses which. A name counts for the module that defines it, however it is
//! re-exported on the way. Tests do not count.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Item, UseTree, Visibility};

type Names = Vec<String>;

#[derive(Default)]
struct Module {
    file: PathBuf,
    defined: BTreeSet<String>,
    imported: BTreeMap<String, Names>,
    globs: Vec<Names>,
    /// The paths in its code, and its private imports.
    mentioned: BTreeSet<Names>,
    has_duration: bool,
}

#[derive(Default)]
pub struct Crate(BTreeMap<Names, Module>);

impl Crate {
    pub fn read(root: &Path) -> Self {
        let mut this = Self::default();
        this.add_file(&[], root, root.parent().unwrap());
        this
    }

    fn add_file(&mut self, name: &[String], file: &Path, folder: &Path) {
        let text = std::fs::read_to_string(file).unwrap();
        self.add(name, file, folder, syn::parse_file(&text).unwrap().items);
    }

    fn add(&mut self, name: &[String], file: &Path, folder: &Path, items: Vec<Item>) {
        let mut module = Module { file: file.into(), ..Module::default() };
        for item in items {
            let tokens = item.to_token_stream();
            if tokens.to_string().starts_with("# [cfg (test)]") {
                continue;
            }
            match item {
                Item::Use(it) => {
                    module.import(vec![], it.tree, matches!(it.vis, Visibility::Inherited))
                }
                Item::Mod(it) => {
                    let child = [name, &[it.ident.to_string()]].concat();
                    let folder = folder.join(it.ident.to_string());
                    let own = Some(folder.with_extension("rs")).filter(|it| it.exists());
                    match it.content {
                        Some((_, items)) => self.add(&child, file, &folder, items),
                        None => {
                            self.add_file(&child, &own.unwrap_or(folder.join("mod.rs")), &folder)
                        }
                    }
                }
                item => {
                    module.has_duration |= matches!(&item, Item::Const(it)
                        if it.ty.to_token_stream().to_string().contains("Duration"));
                    module.defined.extend(name_of(&item));
                    module.mention(tokens);
                }
            }
        }
        self.0.insert(name.into(), module);
    }

    /// The module that defines what `path` names in `from`, if that is an item of this crate.
    fn resolve(&self, from: &[String], path: &[String], depth: usize) -> Option<Names> {
        let ([first, rest @ ..], Some(module), 0..16) = (path, self.0.get(from), depth) else {
            return None;
        };
        let child = [from, &path[..1]].concat();
        let follow = |import: &[String], rest: &[String]| {
            self.resolve(from, &[import, rest].concat(), depth + 1)
        };
        match first.as_str() {
            "crate" => self.resolve(&[], rest, depth),
            "self" => self.resolve(from, rest, depth),
            "super" => self.resolve(from.split_last()?.1, rest, depth),
            _ if !rest.is_empty() && self.0.contains_key(&child) => {
                self.resolve(&child, rest, depth)
            }
            _ if module.defined.contains(first) => Some(from.into()),
            _ => match module.imported.get(first) {
                Some(import) => follow(import, rest),
                None => {
                    module.globs.iter().filter(|_| depth < 4).find_map(|glob| follow(glob, path))
                }
            },
        }
    }

    /// One circle through each module that is in any, as its steps. A folder counts as one module
    /// among its siblings.
    pub fn circles(&self) -> BTreeSet<Names> {
        let mut edges: BTreeMap<Names, BTreeMap<Names, String>> = BTreeMap::new();
        for (from, module) in &self.0 {
            for path in &module.mentioned {
                let Some(to) = self.resolve(from, path, 0) else { continue };
                if self.0[&to].file != module.file {
                    let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
                    // A folder's own file is one more sibling of the files in it.
                    let node = |it: &Names| {
                        [&it[..shared], &[it.get(shared).cloned().unwrap_or_default()]].concat()
                    };
                    let step = format!(
                        "{} uses {} of {}",
                        from.join("::"),
                        path.join("::"),
                        to.join("::")
                    );
                    edges.entry(node(from)).or_default().entry(node(&to)).or_insert(step);
                }
            }
        }
        edges.keys().filter_map(|start| shortest_circle(&edges, start)).collect()
    }

    pub fn files_with_durations(self) -> Vec<PathBuf> {
        self.0.into_values().filter(|it| it.has_duration).map(|it| it.file).collect()
    }
}

fn shortest_circle(
    edges: &BTreeMap<Names, BTreeMap<Names, String>>,
    start: &Names,
) -> Option<Names> {
    let (mut ways, mut seen) = (vec![(start, Names::new())], BTreeSet::new());
    let mut at = 0;
    while let Some((node, steps)) = ways.get(at).cloned() {
        for (next, step) in edges.get(node).into_iter().flatten() {
            let mut steps = [&steps[..], std::slice::from_ref(step)].concat();
            if next == start {
                steps.sort();
                return Some(steps);
            }
            ways.extend(seen.insert(next).then_some((next, steps)));
        }
        at += 1;
    }
    None
}

impl Module {
    fn import(&mut self, mut path: Names, tree: UseTree, is_private: bool) {
        let (ident, alias) = match tree {
            UseTree::Path(it) => {
                path.push(it.ident.to_string());
                return self.import(path, *it.tree, is_private);
            }
            UseTree::Group(group) => {
                return group
                    .items
                    .into_iter()
                    .for_each(|it| self.import(path.clone(), it, is_private));
            }
            UseTree::Glob(_) => return self.globs.push(path),
            UseTree::Name(it) => (it.ident.to_string(), None),
            UseTree::Rename(it) => (it.ident.to_string(), Some(it.rename.to_string())),
        };
        path.extend(Some(ident).filter(|it| it != "self"));
        self.mentioned.extend(is_private.then(|| path.clone()));
        self.imported.insert(alias.unwrap_or(path[path.len() - 1].clone()), path);
    }

    /// Goes by the tokens, so that it sees into macros.
    fn mention(&mut self, tokens: TokenStream) {
        let (mut path, mut colons, mut is_member) = (Names::new(), 0, false);
        for token in tokens {
            match &token {
                TokenTree::Punct(it) if it.as_char() == ':' => colons += 1,
                TokenTree::Ident(it) if colons == 2 && !path.is_empty() => {
                    path.push(it.to_string());
                    colons = 0;
                }
                _ => {
                    self.mentioned.insert(std::mem::take(&mut path));
                    match &token {
                        TokenTree::Ident(it) if !is_member && colons != 2 => {
                            path.push(it.to_string())
                        }
                        TokenTree::Group(it) => self.mention(it.stream()),
                        _ => {}
                    }
                    (colons, is_member) = (0, token.to_string() == ".");
                }
            }
        }
        self.mentioned.insert(path);
    }
}

fn name_of(item: &Item) -> Option<String> {
    let ident = match item {
        Item::Const(it) => &it.ident,
        Item::Enum(it) => &it.ident,
        Item::Fn(it) => &it.sig.ident,
        Item::Macro(it) => it.ident.as_ref()?,
        Item::Static(it) => &it.ident,
        Item::Struct(it) => &it.ident,
        Item::Trait(it) => &it.ident,
        Item::Type(it) => &it.ident,
        Item::Union(it) => &it.ident,
        _ => return None,
    };
    Some(ident.to_string())
}
