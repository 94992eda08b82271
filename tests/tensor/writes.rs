//! Writes through views.

use brainfloat::Error;

use crate::common::everywhere;
use crate::support::on_both;

#[test]
fn a_write_reaches_just_the_places_of_its_view() {
    everywhere(async |device| {
        let x = device.arange(0.0, 15.0, 1.0)?.reshape(&[3, 5])?;
        x.transpose(0, 1)?.slice(0, 1, 3)?.copy_from(&device.tensor(&[-1.0, -2.0, -3.0], &[3])?)?;
        // The two overlap.
        x.slice(1, 3, 5)?.copy_from(&x.slice(1, 2, 4)?)?;
        let expected = [0, -1, -1, -1, 3, 5, -2, -2, -2, 8, 10, -3, -3, -3, 13];
        assert_eq!(x.to_vec().await?, expected.map(|value| value as f32));
        Ok(())
    });
}

#[test]
fn a_write_never_gives_a_wrong_gradient() {
    on_both(async |device| {
        let weight = device.ones(&[2])?.with_grad()?;
        let x = device.ones(&[2])?;
        let loss = weight.mul(&x)?.sum(None)?;
        for refused in [weight.copy_from(&x), x.copy_from(&weight), x.expand(&[3, 2])?.copy_from(&x)] {
            assert!(matches!(refused, Err(Error::Argument { .. })));
        }
        x.copy_from(&device.zeros(&[])?)?;
        assert!(loss.backward().unwrap_err().to_string().contains("copy_from"));
        Ok(())
    });
}
