//! Seeded histories of the real pod plan, checkpoint machine, store and schedule, under every fault at once.
//!
//! This is no stand-in for Kubernetes, which the end-to-end tests use. It explores orderings that real servers
//! produce too rarely to test: stale caches, one side's events overtaking the other's, lost replies, deletes that
//! arrive late, outages, crashes, restores and wrong pairings. `SIMULATION_HISTORIES` sets how many are tried.

mod daemon;
mod world;

use fastrand::Rng;

use self::daemon::Daemon;
use self::world::World;

const STEPS: usize = 120;

/// Plays one history, and returns how many stand-ins it had, or the first invariant that it breaks.
fn play(seed: u64, honour_preconditions: bool) -> Result<usize, String> {
    let (mut rng, mut world) = (Rng::with_seed(seed), World::new(honour_preconditions));
    let mut daemon = Daemon::start(&world);
    // Each history has its own mix, so that some have a slow watch and others a slow worker.
    let weights = [rng.u32(1..6), rng.u32(1..8), rng.u32(1..12), rng.u32(1..12), rng.u32(4..24), 1];
    // Half of them have a calm spell, in which pods come to run and be saved, and then an outage.
    let outage = rng.bool().then(|| rng.usize(..STEPS / 2));
    for step in 0..STEPS {
        if outage == Some(step) {
            settle(&mut world, &mut daemon, &mut rng)?;
        }
        world.is_away = outage.is_some_and(|began| (began + 3..began + STEPS / 2).contains(&step));
        // A request that is on its way dies with its server.
        world.late.retain(|(on_host, ..)| *on_host || !world.is_away);
        let mut roll = rng.u32(..weights.iter().sum::<u32>());
        match weights.iter().position(|weight| roll.checked_sub(*weight).map(|left| roll = left).is_none()) {
            Some(0) => world.tenant_acts(&mut rng),
            Some(1) => world.host_acts(&mut rng)?,
            Some(2) => drop(daemon.hear_tenant(&world)),
            Some(3) => drop(daemon.hear_host(&world)),
            Some(4) => drop(daemon.work(&mut world, &mut rng, true)?),
            _ => match rng.u8(..9) {
                0 => daemon = Daemon::start(&world),
                1 => daemon.relist_tenant(&world),
                2 => daemon.relist_host(&world),
                3 => world.seconds += 11,
                4 => world.back_up(),
                5 if !world.is_away => restore(&mut world, &mut daemon, &mut rng)?,
                6 => world.start_mispaired(&mut rng)?,
                _ => world.deliver_late_delete(&mut rng)?,
            },
        }
    }

    world.is_away = false;
    settle(&mut world, &mut daemon, &mut rng)?;
    world.check_converged()?;
    let writes = world.writes;
    daemon = Daemon::start(&world);
    settle(&mut world, &mut daemon, &mut rng)?;
    if world.writes == writes { Ok(world.stand_ins) } else { Err("a restart of a settled cluster wrote".into()) }
}

/// Restores the virtual cluster under a running syncer. A restore takes longer than any request.
fn restore(world: &mut World, daemon: &mut Daemon, rng: &mut Rng) -> Result<(), String> {
    while daemon.work(world, rng, false)? && daemon.is_busy() {}
    while !world.late.is_empty() {
        world.deliver_late_delete(rng)?;
    }
    world.restore();
    daemon.relist_tenant(world);
    Ok(())
}

/// Runs with no more faults until nothing changes, even as time passes.
fn settle(world: &mut World, daemon: &mut Daemon, rng: &mut Rng) -> Result<(), String> {
    let mut quiet_rounds = 0;
    for _ in 0..40 {
        let before = (world.writes, world.tenant.version, world.host.version);
        world.host_catches_up(rng)?;
        for turn in 0.. {
            if !(daemon.hear_tenant(world) | daemon.hear_host(world) | daemon.work(world, rng, false)?) {
                break;
            } else if turn > 1000 {
                return Err("the syncer never comes to rest".into());
            }
        }
        world.seconds += 11;
        quiet_rounds =
            if before == (world.writes, world.tenant.version, world.host.version) { quiet_rounds + 1 } else { 0 };
        if quiet_rounds == 3 {
            return Ok(());
        }
    }
    Err("writes never stop".into())
}

fn histories() -> u64 {
    std::env::var("SIMULATION_HISTORIES").map_or(3000, |count| count.parse().unwrap())
}

#[test]
fn every_history_keeps_the_invariants_and_settles() {
    std::thread::scope(|scope| {
        for parity in 0..2 {
            scope.spawn(move || {
                let play = |seed| play(seed, true).unwrap_or_else(|broken| panic!("seed {seed}: {broken}"));
                let stand_ins: usize = (parity..histories()).step_by(2).map(play).sum();
                assert!(stand_ins >= 50, "only {stand_ins} stand-ins were tried");
            });
        }
    });
}

#[test]
fn delete_without_its_uid_precondition_is_caught() {
    let broken = (0..3000).find_map(|seed| play(seed, false).err());
    assert!(broken.as_ref().is_some_and(|broken| broken.starts_with("deleted")), "{broken:?}");
}
