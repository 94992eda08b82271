//! The table of ops, called as a binding calls it.

use brainfloat::bindings::{Value, apply, create};

use crate::common::{block_on, devices};

#[test]
fn ops_are_found_by_name_and_read_their_arguments_strictly() {
    let device = Value::Device(devices()[1].clone());
    let numbers = |values: &[f64]| values.iter().copied().map(Value::Number).collect::<Vec<_>>();
    let range = [vec![device, Value::Absent("None")], numbers(&[-2.0, 2.0, 1.0])].concat();
    let x = Value::Tensor(create("arange", range).unwrap());
    let call = |op: &str, rest: &[Value]| apply(op, [std::slice::from_ref(&x), rest].concat());
    assert_eq!(
        block_on(call("leaky_relu", &numbers(&[0.5])).unwrap().to_vec()).unwrap(),
        [-1.0, -0.5, 0.0, 1.0]
    );
    assert_eq!(call("reshape", &[Value::List(numbers(&[2.0, -1.0]))]).unwrap().shape(), [2, 2]);

    let pooling = [Value::Number(2.0), Value::Text(r#"{"stride": [1, -2]}"#.into())];
    for (op, rest, message) in [
        ("softmax", &numbers(&[1.5])[..], "softmax: expected `axis` to be a 32-bit integer, got 1.5"),
        (
            "sum",
            &[Value::Absent("None"), Value::Number(1.0)],
            "sum: expected `keepdim` to be true or false, got 1",
        ),
        (
            "max_pool2d",
            &pooling,
            "max_pool2d: expected a valid `stride`, got invalid value: integer `-2`, expected usize",
        ),
        ("frobnicate", &[], "call: expected an op, got frobnicate"),
    ] {
        assert_eq!(call(op, rest).unwrap_err().to_string(), message);
    }
}
