//! The faults. Each lasts some seconds, with a loss planted in its middle, and is then mended.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use kvouch_testbed::{Line, Signal};

use super::traffic::Traffic;
use super::world::{COORDINATORS, World, topics};

/// Longer than PostgreSQL keeps a silent instance's locks, or Kafka a silent member or broker.
const DEPOSING_SECONDS: u64 = 13;
const DELAY: Duration = Duration::from_millis(150);

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub enum Fault {
    KillInstance,
    PauseInstance,
    KillBroker,
    PauseBroker,
    MoveLeaders,
    MoveCoordinators,
    RestartPostgres,
    FillDisk,
    CutStore,
    HoldStore,
    CutKafka,
    DelayAll,
    StepClock,
}

impl Fault {
    pub fn inflict(self, world: &mut World<'_>, random: &mut Rng, traffic: &Traffic) -> Result<()> {
        // Node 1 is the only controller.
        let (cluster, broker, leader) = (world.cluster, random.i32(2..=3), random.i32(1..=3));
        // The one that has most to lose, as often as any other.
        let (duty, any) =
            (random.choice(["sweep", "deliver", "mirror", "none"]).unwrap_or_default(), random.usize(..3));
        let victim = world.instances.iter().position(|one| one.has_duty(duty)).unwrap_or(any);
        let (brief, step) = (random.u64(3..=6), random.i64(60..=600));
        let last = |seconds: u64| {
            sleep(Duration::from_secs(1));
            traffic.plant();
            sleep(Duration::from_secs(seconds - 1));
        };
        let lead = |topic: &str, node: i32| cluster.driver().move_leaders(topic, node);
        // Only a node that is in sync can lead, so no two faults of brokers add up to an outage.
        let await_broker = || topics().chain([COORDINATORS]).try_for_each(|topic| lead(topic, broker));
        let proxies = (1..=3).map(|id| cluster.node(id).proxy()).collect::<Result<Vec<_>>>()?;
        match self {
            Self::KillInstance => {
                world.instances[victim].kill()?;
                last(brief);
                world.instances[victim].launch()?;
            }
            Self::PauseInstance => {
                world.instances[victim].signal(Signal::STOP)?;
                last(DEPOSING_SECONDS);
                world.instances[victim].signal(Signal::CONT)?;
            }
            Self::KillBroker => {
                cluster.node(broker).kill();
                last(brief);
                cluster.node(broker).restart()?;
                await_broker()?;
            }
            Self::PauseBroker => {
                cluster.node(broker).pause()?;
                last(DEPOSING_SECONDS);
                cluster.node(broker).resume()?;
                await_broker()?;
            }
            Self::MoveLeaders | Self::MoveCoordinators => {
                let moved = if matches!(self, Self::MoveLeaders) { topics().collect() } else { vec![COORDINATORS] };
                for node in [leader, leader % 3 + 1] {
                    moved.iter().try_for_each(|topic| lead(topic, node))?;
                }
                last(2);
            }
            Self::RestartPostgres => {
                world.postgres.stop()?;
                last(brief);
                world.postgres.resume()?;
            }
            Self::FillDisk => {
                world.disk.set_disk_full(true)?;
                last(brief);
                let has_stopped_it = world.postgres.sql("CREATE TABLE probe (); DROP TABLE probe").is_err();
                anyhow::ensure!(has_stopped_it, "PostgreSQL has not noticed that its disk is full");
                world.disk.set_disk_full(false)?;
                world.postgres.stop().and_then(|()| world.postgres.resume())?;
            }
            Self::CutStore | Self::HoldStore => {
                let (line, seconds) =
                    if matches!(self, Self::CutStore) { (Line::Cut, brief) } else { (Line::Held, DEPOSING_SECONDS) };
                world.instances[victim].line.set(line);
                last(seconds);
            }
            Self::CutKafka => {
                proxies[..leader as usize].iter().for_each(|proxy| proxy.spoil_all(kvouch_testbed::Fault::CutOff));
                last(brief);
            }
            Self::DelayAll => {
                proxies.iter().for_each(|proxy| proxy.spoil_all(kvouch_testbed::Fault::Delay(DELAY)));
                world.instances.iter().for_each(|instance| instance.line.set(Line::Delayed(DELAY)));
                last(brief);
            }
            Self::StepClock => {
                for ahead in [step, -step] {
                    world.instances[victim].surroundings.set_clock(ahead)?;
                    last(3);
                }
                world.instances[victim].surroundings.set_clock(0)?;
            }
        }
        proxies.iter().for_each(|proxy| proxy.heal());
        world.instances.iter().for_each(|instance| instance.line.set(Line::Open));
        Ok(())
    }
}
