//! Tests of the tuner and its store, with real processes.

mod child;
mod recovery;
mod runners;
mod store;
mod tuning;
mod worker;
