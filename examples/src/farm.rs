//! A master deals rows of the Mandelbrot set to whichever worker is free. Who gets which row depends
//! on timing; the pictures do not.

use serde::{Deserialize, Serialize};
use undying::{ANY_SOURCE, World};

use crate::{Example, Result, check};

pub const EXAMPLE: Example =
    Example { title: "A master and its workers", run, messages: FRAMES as u64 };

const MASTER: usize = 0;
const FRAMES: u32 = 60;
const SIDE: u32 = 48;
const DEPTH: u32 = 400;
const TASK: i32 = 0;
const ANSWER: i32 = 1;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Task {
    frame: u32,
    row: u32,
}

/// How many steps each point of the row takes to escape.
fn render(Task { frame, row }: Task) -> Vec<u32> {
    let scale = |pixel: u32| {
        (f64::from(pixel) / f64::from(SIDE) - 0.5) * 3.0 / f64::from(1 + frame * frame)
    };
    let escape = |column| {
        let (x, y) = (-0.7436 + scale(column), 0.1318 + scale(row));
        let orbit = std::iter::successors(Some((0.0, 0.0)), |&(a, b): &(f64, f64)| {
            (a * a + b * b < 4.0).then_some((a * a - b * b + x, 2.0 * a * b + y))
        });
        orbit.take(DEPTH as usize).count() as u32
    };
    (0..SIDE).map(escape).collect()
}

fn work(world: &World) -> Result {
    while let (Some(task), _) = world.receive_value::<Option<Task>>(MASTER, TASK)? {
        world.send(MASTER, ANSWER, &render(task))?;
    }
    Ok(())
}

/// An answer does not name its row, so the master must remember rightly who has which.
fn deal(world: &World, frame: u32) -> Result<Vec<Vec<u32>>> {
    let (mut picture, mut rows) = (vec![Vec::new(); SIDE as usize], 0..SIDE);
    let mut idle: Vec<_> = (1..world.size()).collect();
    let mut busy_with = vec![0; world.size()];
    while !rows.is_empty() || idle.len() < world.size() - 1 {
        if !idle.is_empty()
            && let Some(row) = rows.next()
        {
            let worker = idle.remove(0);
            world.send_value(worker, TASK, &Some(Task { frame, row }))?;
            busy_with[worker] = row as usize;
        } else {
            let (pixels, from) = world.receive(ANY_SOURCE, ANSWER)?;
            picture[busy_with[from.source]] = pixels;
            idle.push(from.source);
        }
    }
    Ok(picture)
}

fn run(world: &World) -> Result {
    check(world.size() > 1, "there is a worker; use two ranks or more")?;
    if world.rank() != MASTER {
        return work(world);
    }
    let mut steps = 0;
    for frame in 1..=FRAMES {
        let picture = deal(world, frame)?;
        let alone = (0..SIDE).map(|row| render(Task { frame, row }));
        steps += picture.iter().flatten().map(|&count| u64::from(count)).sum::<u64>();
        check(alone.eq(picture), "the picture is the one that the master gets alone")?;
        if frame % 10 == 0 {
            println!("frame {frame}: {steps} steps so far");
        }
    }
    (1..world.size()).try_for_each(|worker| Ok(world.send_value(worker, TASK, &None::<Task>)?))
}
