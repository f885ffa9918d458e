//! End-to-end tests, through the real `rtvm` command. They need the Python environment that `scripts/setup` makes.

mod bench;
mod bench_reports;
mod cross;
mod cuda;
mod diagnosis;
mod drawing;
mod faults;
mod formats;
mod full_disk;
mod fuzz;
mod int8;
mod interface;
mod library;
mod limits;
mod manual;
mod models;
mod precision;
mod profile;
mod random_graphs;
mod remote;
mod road;
mod shapes;
mod support;
mod tuning;
mod wgpu;
