//! The `.rtvm` file.

use std::path::Path;

use rtvm_runtime::{Model, Module, Notice, Source};
use xxhash_rust::xxh3::xxh3_64;

use crate::{assert_right, error_of, image, model, network, options, random_schedules};

fn tuned() -> Model {
    let model = model(network(), options("cpu", 2));
    model.with_schedules(vec![random_schedules(&model, 7)])
}

fn bytes_of(model: &Model) -> Vec<u8> {
    let file = tempfile::NamedTempFile::new().unwrap();
    model.save(file.path()).unwrap();
    std::fs::read(file.path()).unwrap()
}

/// Edits the manifest as another writer might have written it, by the rules of `docs/module-format.md`.
fn edited(mut bytes: Vec<u8>, from: &str, to: &str) -> Vec<u8> {
    let at = bytes.windows(from.len()).position(|window| window == from.as_bytes()).expect(from);
    bytes[at..at + from.len()].copy_from_slice(to.as_bytes());
    let checksum = xxh3_64(&xxh3_64(&bytes[24..]).to_le_bytes());
    bytes[16..24].copy_from_slice(&checksum.to_le_bytes());
    bytes
}

fn load(bytes: Vec<u8>) -> Model {
    Model::from_module(Module::from_bytes(bytes).unwrap(), Vec::new()).unwrap()
}

fn defaults(model: &Model) -> usize {
    model.plan().unwrap().kernels.iter().filter(|kernel| kernel.source == Source::Default).count()
}

#[test]
fn a_module_replays_its_decisions_and_can_replace_its_own_file() {
    let (original, folder) = (tuned(), tempfile::tempdir().unwrap());
    let path = folder.path().join("net.rtvm");
    original.save(&path).unwrap();
    let loaded = Model::from_module(Module::open(&path).unwrap(), vec![random_schedules(&original, 8)]).unwrap();
    loaded.save(&path).unwrap();
    assert_eq!(std::fs::read(&path).unwrap(), bytes_of(&original));
    assert_eq!(assert_right(&loaded, &[image(1)]), assert_right(&original, &[image(1)]));
    // The weights' pages have been given back by now, and another shape reads them again.
    assert_right(&loaded, &[image(2)]);
    assert_eq!(
        (loaded.metadata(), loaded.options(), loaded.notices()),
        (original.metadata(), original.options(), vec![])
    );
}

#[test]
fn a_model_with_open_extents_is_saved_without_decisions() {
    let open = model("input %x: f32[N,L]\n%y = relu(%x)\noutput y = %y".parse().unwrap(), options("cpu", 1));
    assert_right(&load(bytes_of(&open)), &[image(1).reshaped([3, 144])]);
}

#[test]
fn decisions_that_do_not_fit_give_way_with_a_notice() {
    let original = tuned();
    let (bytes, plan) = (bytes_of(&original), original.plan().unwrap());

    let (here, there) = (&original.hardware().key, original.hardware().key.to_uppercase());
    let elsewhere = load(edited(bytes.clone(), here, &there));
    assert_eq!(defaults(&elsewhere), plan.kernels.len());
    assert!(matches!(&elsewhere.notices()[..], [Notice::OtherHardware { made_for, .. }] if made_for.contains(&there)));

    let mut module = Module::from_bytes(bytes.clone()).unwrap();
    module.options.threads = Some(3);
    assert!(Model::from_module(module, Vec::new()).unwrap().notices()[0].to_string().contains("with 3 threads"));

    let mut module = Module::from_bytes(bytes.clone()).unwrap();
    module.options.passes.opt_level = 0;
    let unfused = Model::from_module(module, Vec::new()).unwrap();
    assert_right(&unfused, &[image(1)]);
    assert!(matches!(unfused.notices()[..], [Notice::UnusedSchedules { .. }]));

    let (kernel, knob) = (&plan.kernels[0], plan.kernels[0].schedule.keys().next().unwrap());
    let version = |version| format!(r#""template":"{}","version":{version}"#, kernel.template);
    let schedule = |knob: &str| format!(r#""schedule":{{"{knob}""#);
    for (from, to, reason) in
        [(version(kernel.version), version(0), "is now"), (schedule(knob), schedule(&knob.to_uppercase()), "no knob")]
    {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, edited(bytes.clone(), &from, &to)).unwrap();
        let stale = Model::from_module(Module::open(file.path()).unwrap(), Vec::new()).unwrap();
        assert_right(&stale, &[image(1)]);
        assert_eq!(defaults(&stale), 1);
        assert!(matches!(&stale.notices()[..], [notice] if notice.to_string().contains(reason)));
        assert!(stale.notices()[0].to_string().contains(file.path().to_str().unwrap()));
    }
}

#[test]
fn a_damaged_or_newer_file_is_refused_by_name() {
    let (bytes, file) = (bytes_of(&tuned()), tempfile::NamedTempFile::new().unwrap());
    let refusal = |bytes: &[u8]| {
        std::fs::write(file.path(), bytes).unwrap();
        let error = error_of(Module::open(file.path()));
        error.strip_prefix(&format!("{}: ", file.path().display())).expect("it names the file").to_owned()
    };
    let flipped = |at: usize, bits: u8| [&bytes[..at], &[bytes[at] ^ bits], &bytes[at + 1..]].concat();
    for at in (0..64).chain((64..bytes.len()).step_by(4999)).chain([bytes.len() - 1]) {
        assert!(refusal(&bytes[..at]).contains(if at < 5 { "not an rtvm module" } else { "damaged" }));
        assert!(refusal(&flipped(at, 1)).contains(if (9..16).contains(&at) { "version" } else { "module" }));
    }
    assert!(refusal(&flipped(8, 3)).contains("format version 2, and this rtvm reads up to 1"));
    assert!(refusal(&flipped(bytes.len() / 2, 1)).contains("checksum"));
    assert!(refusal(&edited(bytes.clone(), "[2304,10],", "[9304,10],")).contains("its graph is wrong"));
    assert!(refusal(&edited(bytes.clone(), "decisions", "decisionz")).contains("its manifest is wrong"));
    assert!(error_of(Module::open(Path::new("missing.rtvm"))).starts_with("missing.rtvm: cannot read it"));
    assert!(error_of(tuned().save(&file.path().join("below"))).contains("cannot write it"));
}
