//! Tests of the passes: text before and after, and the numbers against the reference operators.

mod calibration;
mod chains;
mod fusion;
mod generate;
mod host_path;
mod idioms;
mod int8;
mod layout;
mod options;
mod partition;
mod precision;
mod random_graphs;
mod simplify;
mod support;
mod views;
