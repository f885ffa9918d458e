//! Where tuned schedules come from: the user's store first, then the records that ship with rtvm.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use rtvm_kernels::Schedule;
use rtvm_runtime::{Query, Schedules};
use rtvm_tune::{Export, Shipped, Store};

use crate::{Error, Options, Result};

/// In the checkout this is a link to the folder at the root, which `cargo package` follows.
static FILES: include_dir::Dir = include_dir::include_dir!("$CARGO_MANIFEST_DIR/tuning-db");

/// Parsed at first use, which for a module with decisions of its own never comes.
static SHIPPED: LazyLock<Shipped> = LazyLock::new(|| {
    let files = FILES.files().filter(|file| file.path().extension().is_some_and(|extension| extension == "jsonl"));
    let texts = files.map(|file| (file.path().to_str().zip(file.contents_utf8())).expect("tuning-db is UTF-8"));
    Shipped::parse(texts).expect("tuning-db holds exported records")
});
static NONE_SHIPPED: LazyLock<Shipped> = LazyLock::new(Shipped::default);

/// The shipped records, unparsed until one is asked for.
struct OnDemand;

impl Schedules for OnDemand {
    fn name(&self) -> &str {
        NONE_SHIPPED.name()
    }

    fn find(&self, query: &Query) -> Option<Schedule> {
        SHIPPED.find(query)
    }
}

/// Where the user's own records are.
#[derive(Clone, Debug)]
pub enum Tuned {
    Store(PathBuf),
    /// A store's name, and its best records as `rtvm db export` writes them.
    Exported(String, String),
}

/// A store's best trials, in memory. An open store has a thread and locks, which would keep an idle model awake and
/// break it in a forked child.
struct Best {
    name: String,
    trials: Shipped,
    notices: Vec<String>,
}

impl Best {
    /// A store that cannot be read gives no schedule, and a notice.
    fn of(store: Store, mut notices: Vec<String>) -> Arc<Self> {
        let (name, mut text) = (store.name().to_owned(), Vec::new());
        let exported = store.export(Export::Best, &mut text);
        let trials = exported.and_then(|_| Shipped::parse([(&*name, &*String::from_utf8_lossy(&text))]));
        notices.extend(store.take_notices().into_iter().chain(trials.as_ref().err().map(ToString::to_string)));
        Arc::new(Self { name, trials: trials.unwrap_or_default(), notices })
    }

    fn at(path: &Path) -> Result<Arc<Self>> {
        let missing = || Error::new(format!("there is no tuning store at {}; tune the model first", path.display()));
        Ok(Self::of(Store::open(path).map_err(Error::new)?.ok_or_else(missing)?, Vec::new()))
    }

    fn exported(name: &str, records: &str) -> Result<Arc<Self>> {
        let trials = Shipped::parse([(name, records)]).map_err(Error::new)?;
        Ok(Arc::new(Self { name: name.to_owned(), trials, notices: Vec::new() }))
    }
}

impl Schedules for Best {
    fn name(&self) -> &str {
        &self.name
    }

    fn find(&self, query: &Query) -> Option<Schedule> {
        self.trials.find(query)
    }
}

#[derive(Clone)]
pub struct Records {
    store: Option<Arc<Best>>,
    use_shipped: bool,
}

impl Records {
    pub fn open(options: &Options) -> Result<Self> {
        let turned_off = std::env::var_os("RTVM_NO_RECORDS").is_some_and(|value| !value.is_empty() && value != "0");
        let store = options.tuned.as_ref().map(|tuned| match tuned {
            Tuned::Store(path) => Best::at(path),
            Tuned::Exported(name, records) => Best::exported(name, records),
        });
        Ok(Self { store: store.transpose()?, use_shipped: !options.no_records && !turned_off })
    }

    pub fn with_store(&self, store: Store, notices: Vec<String>) -> Self {
        Self { store: Some(Best::of(store, notices)), use_shipped: self.use_shipped }
    }

    pub fn has_store(&self) -> bool {
        self.store.is_some()
    }

    pub fn shipped(&self) -> &'static Shipped {
        if self.use_shipped { &SHIPPED } else { &NONE_SHIPPED }
    }

    pub fn sources(&self) -> Vec<Arc<dyn Schedules>> {
        let store = self.store.clone().map(|store| store as _);
        store.into_iter().chain(self.use_shipped.then(|| Arc::new(OnDemand) as _)).collect()
    }

    pub fn notices(&self) -> Vec<String> {
        self.store.iter().flat_map(|store| store.notices.clone()).collect()
    }
}
