//! An index out of range fails every read of what came from it, and no other.

use brainfloat::{Error, Optimizer, Result, SgdOptions, Tensor};

use crate::support::{in_private, vector};

async fn assert_bad(tensor: &Tensor, ending: &str) {
    for _ in 0..2 {
        let error = tensor.to_vec().await.unwrap_err();
        assert!(matches!(error, Error::Index { .. }) && error.to_string().ends_with(ending), "{error}");
    }
}

fn look_up(table: &Tensor, index: u32) -> Result<Tensor> {
    table.index_select(0, &table.device().indices(&[index], &[1])?)
}

#[test]
fn every_read_of_a_bad_lookup_and_of_what_follows_from_it_fails() {
    in_private(
        |options| options,
        async |device| {
            let table = device.ones(&[2, 3])?.with_grad()?;
            for bad in [3, u32::MAX] {
                let ids = device.indices(&[1, bad], &[2])?;
                for (i, limit) in [2, 3, 3, 3].into_iter().enumerate() {
                    let y = match i {
                        0 => table.embedding(&ids)?,
                        1 => table.index_select(1, &ids)?,
                        2 => table.gather(1, &ids.unsqueeze(1)?)?,
                        _ => table.cross_entropy(&ids, Some(0))?,
                    };
                    let gradient = y.sum(None)?.backward()?.get(&table)?.clone();
                    let earlier = table.flatten(0)?.cat(&[&y.flatten(0)?], 0)?;
                    assert_eq!(table.sum(None)?.item().await?, 6.0);
                    let later = y.mul(0)?.sum(None)?.add(&table)?;
                    for tensor in [&y, &y.flatten(0)?.slice(0, 0, 1)?, &gradient, &earlier, &later] {
                        assert_bad(tensor, &format!("below {limit}, got {}", bad.cast_signed())).await;
                    }
                }
            }
            device.synchronize().await
        },
    );
}

#[test]
fn good_lookups_among_bad_ones_stay_readable() {
    in_private(
        |options| options,
        async |device| {
            let table = vector(device, &[5.0, 7.0])?;
            let mut sums = [device.zeros(&[1])?, device.zeros(&[1])?];
            let mut results = Vec::new();
            for i in 0..100 {
                let pair = [look_up(&table, 1)?, look_up(&table, 2 + i)?];
                sums = [sums[0].maximum(&pair[0])?, sums[1].maximum(&pair[1])?];
                results.push(pair);
            }
            for (i, [good, bad]) in results.iter().enumerate().rev() {
                assert_eq!(good.item().await?, 7.0);
                assert_bad(bad, &format!("got {}", 2 + i)).await;
            }
            assert_eq!(sums[0].item().await?, 7.0);
            assert_bad(&sums[1], "got 2").await;

            // Their buffers go back to the pool, and come out clean.
            drop(results);
            for tensor in (0..200).map(|_| device.ones(&[1])).collect::<Result<Vec<_>>>()? {
                assert_eq!(tensor.item().await?, 1.0);
            }
            Ok(())
        },
    );
}

#[test]
fn more_bad_lookups_than_the_log_holds_all_fail() {
    in_private(
        |options| options,
        async |device| {
            let table = vector(device, &[5.0, 7.0])?;
            let ids = device.indices(&[9], &[1])?;
            let before = look_up(&table, 0)?;
            device.synchronize().await?;
            let first = table.index_select(0, &ids)?;
            for _ in 0..5000 {
                table.index_select(0, &ids)?;
            }
            let (good, last) = (look_up(&table, 1)?, look_up(&table, 8)?);
            assert_bad(&first, "in over 4096 lookups").await;
            assert_bad(&last, "got 8").await;
            assert_eq!([before.item().await?, good.item().await?], [5.0, 7.0]);
            Ok(())
        },
    );
}

#[test]
fn a_wait_reports_once_a_bad_lookup_that_nobody_reads() {
    in_private(
        |options| options,
        async |device| {
            let table = vector(device, &[5.0])?;
            look_up(&table, 1)?;
            assert_eq!(table.item().await?, 5.0);
            assert!(matches!(device.synchronize().await, Err(Error::Index { .. })));
            device.synchronize().await
        },
    );
}

#[test]
fn weights_that_learnt_from_a_bad_lookup_fail_until_a_state_is_loaded() {
    in_private(
        |options| options,
        async |device| {
            let w = vector(device, &[5.0, 7.0])?.with_grad()?;
            let mut optimizer = Optimizer::sgd(&[&w], &SgdOptions::default())?;
            let state = optimizer.state()?;
            optimizer.step(&look_up(&w, 2)?.backward()?)?;
            assert_bad(&w, "got 2").await;
            optimizer.load_state(&state).await?;
            assert_eq!(w.to_vec().await?, [5.0, 7.0]);
            Ok(())
        },
    );
}
