//! The README and the tutorial, on the programs of this build.

use std::fs;
use std::path::Path;

use lab::{Cluster, built, placewire};

use crate::reader::{README, Reader, Step, TUTORIAL, blocks};

const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn programs_of(page: &str) -> Vec<&str> {
    blocks(page)
        .into_iter()
        .filter(|block| block.language == "rust")
        .map(|block| block.text)
        .collect()
}

#[test]
fn their_programs_are_the_examples() {
    let code = |name| {
        let source = fs::read_to_string(format!("{CHECKOUT}/stack/examples/{name}.rs")).unwrap();
        source.split_once("\n\n").unwrap().1.to_owned()
    };
    let all = ["echo-server", "echo-client", "board-server", "board-client"].map(code);
    assert_eq!(programs_of(TUTORIAL), all);
    assert_eq!(programs_of(README), all[..2]);
    assert!(all[..2].iter().all(|program| program.lines().count() < 10));
}

#[test]
fn the_tutorials_programs_print_what_it_says() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir_all(folder.path().join("src/bin")).unwrap();
    let examples = built("examples");
    let ran = Reader::new(folder.path(), String::new()).follow(TUTORIAL, |line| {
        let run = |program| Step::Run(format!("'{}'/{program}", examples.display()));
        line.strip_prefix("cargo run --bin ").map_or(Step::Elsewhere, run)
    });
    assert_eq!(ran, 7);
}

#[test]
fn the_readmes_commands_work() {
    let folder = tempfile::tempdir().unwrap();
    let (programs, here) = (placewire().with_file_name(""), folder.path().display());
    let profile = format!("export PATH='{}':$PATH XDG_CACHE_HOME='{here}'", programs.display());
    let mut reader = Reader::new(folder.path(), profile);
    let cluster = Cluster::new([reader.net.a.clone(), reader.net.b.clone()]);
    reader.profile += &cluster.as_exports();
    let stand_ins = format!(
        "mpicc -o solver '{CHECKOUT}/tests/tests/verbs/programs/ranks.c'
        printf '#!/bin/sh\\nibv_devinfo | grep InfiniBand' >my-tests; chmod +x my-tests"
    );
    reader.shell(&reader.net.a, &stand_ins).succeed();
    let step = |line: &str| {
        if line.starts_with("make ") { Step::Elsewhere } else { Step::Run(line.into()) }
    };
    assert_eq!(reader.follow(README, step), 7);
}

#[test]
fn every_link_between_pages_leads_somewhere() {
    let docs = fs::read_dir(format!("{CHECKOUT}/docs")).unwrap().map(|entry| entry.unwrap().path());
    let top =
        ["README.md", "CHANGELOG.md", "CONTRIBUTING.md"].map(|name| Path::new(CHECKOUT).join(name));
    let anchor = |heading: &str| -> String {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.chars().filter(|it| it.is_alphanumeric() || "-_".contains(*it)).collect()
    };
    let mut links = 0;
    for page in docs.chain(top).filter(|path| path.is_file()) {
        let text = fs::read_to_string(&page).unwrap();
        let targets = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for target in targets.filter(|target| !target.contains("://")) {
            let (file, wanted) = target.split_once('#').unwrap_or((target, ""));
            let file = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_it =
                |text: String| text.lines().any(|it| it.starts_with('#') && anchor(it) == wanted);
            let is_there =
                file.exists() && (wanted.is_empty() || fs::read_to_string(file).is_ok_and(has_it));
            assert!(is_there, "{target} in {}", page.display());
            links += 1;
        }
    }
    assert!(links > 100);
}
