use std::panic::{self, AssertUnwindSafe};
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::run::{NAP, wait_until};
use super::*;

fn every_item_runs_once_and_in_stage_order(team: &Team) {
    let counts: Vec<usize> = (0..200).map(|stage| [0, 1, 2, 3, 7, 1, 64, 0, 0, 5][stage % 10]).collect();
    let runs: Vec<Vec<AtomicUsize>> = counts.iter().map(|&n| (0..n).map(|_| 0.into()).collect()).collect();
    let total = AtomicUsize::new(0);
    let caller = std::thread::current().id();
    let work = |item: Item| {
        let before: usize = counts[..item.stage].iter().sum();
        assert!((before..before + counts[item.stage]).contains(&total.fetch_add(1, Ordering::Relaxed)));
        assert_eq!(item.thread == 0, std::thread::current().id() == caller);
        assert!(counts[item.stage] > 1 || item.thread == 0);
        runs[item.stage][item.index].fetch_add(1, Ordering::Relaxed);
    };
    team.run(&Stages::new(counts.clone()).unwrap(), &work);
    assert!(runs.iter().flatten().all(|count| count.load(Ordering::Relaxed) == 1));
}

#[test]
fn any_number_of_threads_does_each_item_once() {
    for threads in [1, 2, 3, 9] {
        let team = Team::new(threads);
        (0..20).for_each(|_| every_item_runs_once_and_in_stage_order(&team));
    }
}

#[test]
fn runs_may_be_concurrent() {
    let team = Team::new(3);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..10).for_each(|_| every_item_runs_once_and_in_stage_order(&team)));
        }
    });
}

#[test]
fn a_stalled_thread_holds_up_only_its_own_item() {
    let others = AtomicUsize::new(0);
    let work = |item: Item| match item.index {
        0 => wait_until(|| others.load(Ordering::Relaxed) == 99),
        _ => drop(others.fetch_add(1, Ordering::Relaxed)),
    };
    Team::new(2).run(&Stages::new([100]).unwrap(), &work);
    assert_eq!(others.into_inner(), 99);
}

#[test]
fn a_run_does_not_wait_for_workers_that_are_busy_with_another() {
    let (team, gate) = (Team::new(2), Barrier::new(3));
    std::thread::scope(|scope| {
        scope.spawn(|| team.map(vec![0, 1], |_| [gate.wait(), gate.wait()]));
        gate.wait();
        every_item_runs_once_and_in_stage_order(&team);
        gate.wait();
    });
}

#[test]
fn a_panic_reaches_the_caller_and_spares_the_team() {
    let team = Team::new(3);
    let failing = || team.map((0..50).collect(), |i| assert_ne!(i, 40));
    assert!(panic::catch_unwind(AssertUnwindSafe(failing)).is_err());
    assert_eq!(team.map(vec![1, 2, 3], |i| i * 2), [2, 4, 6]);
}

#[test]
fn no_stage_is_timed_shorter_than_its_items_take() {
    let work = |_| std::thread::sleep(NAP);
    for threads in [1, 9] {
        let times = Team::new(threads).time(&Stages::new([0, 2, 1, 3].repeat(50)).unwrap(), &work);
        assert!(times.len() == 200 && times.chunks(4).all(|four| four[1..].iter().all(|&time| time >= NAP)));
    }
}

#[test]
fn too_many_items_are_refused() {
    assert!(Stages::new([u32::MAX as usize / 2; 3]).is_none());
}
