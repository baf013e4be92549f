//! Exported functions.

use std::sync::Arc;

use mlx_spark::compile::Exported;
use mlx_spark::transforms::{CustomRules, jvp};
use mlx_spark::*;

use crate::{start, values, vector};

fn exported(function: impl Fn(&[Array]) -> Result<Vec<Array>>, shapeless: bool) -> Vec<u8> {
    let mut exported = Exported::default();
    exported.metadata = "note".into();
    exported.add(&function, &[vector(&[0.0; 2])], &["x".into()], shapeless).unwrap();
    let mut bytes = Vec::new();
    exported.write(&mut bytes).unwrap();
    bytes
}

fn lookup(x: &[Array]) -> Result<Vec<Array>> {
    let picked = Array::apply(
        Kernel::Gather { axis: 0 },
        [&vector(&[10.0, 20.0, 30.0]), &x[0].astype(Dtype::I32)?],
    )?;
    Ok(vec![picked * &x[0] + f64::MIN_POSITIVE])
}

#[test]
fn a_function_returns_with_its_constants_and_can_be_differentiated() {
    let _stream = start();
    let file = Exported::read(&exported(lookup, true)[..]).unwrap();
    assert_eq!(file.metadata, "note");
    let (function, x) = (file.into_function(), [vector(&[2.0, 1.0, 0.5])]);
    let (y, tangents) = jvp(|x| function.call(x, &["x".into()]), &x, &[vector(&[1.0; 3])]).unwrap();
    assert_eq!(
        (values(&y[0]), values(&tangents[0])),
        (vec![60.0, 20.0, 5.0], vec![30.0, 20.0, 10.0])
    );
    assert!(function.call(&x, &["y".into()]).unwrap_err().message().contains("not exported for"));
}

#[test]
fn traces_share_a_constant_whatever_they_derive_from_it() {
    let _stream = start();
    let (table, mut exported, mut bytes) = (vector(&[1.0; 4096]), Exported::default(), Vec::new());
    for rank in 0..3 {
        let x = Array::constant(1, &vec![1; rank], Dtype::F64).unwrap();
        exported.add(|x| Ok(vec![&table * rank + &x[0]]), &[x], &[], false).unwrap();
    }
    exported.write(&mut bytes).unwrap();
    assert!(bytes.len() < table.nbytes() + 4096);
    let function = Exported::read(&bytes[..]).unwrap().into_function();
    assert_eq!(values(&function.call(&[vector(&[5.0])], &[]).unwrap()[0]), [6.0; 4096]);
}

#[test]
fn other_sizes_are_refused_where_the_trace_read_one() {
    let _stream = start();
    let function = Exported::read(&exported(|x| Ok(vec![&x[0] / x[0].size()]), true)[..])
        .unwrap()
        .into_function();
    assert_eq!(
        values(&function.call(&[vector(&[2.0, 4.0])], &["x".into()]).unwrap()[0]),
        [1.0, 2.0]
    );
    assert_eq!(
        function.call(&[vector(&[1.0])], &["x".into()]).unwrap_err().kind(),
        ErrorKind::Value
    );
}

#[test]
fn a_custom_rule_that_could_not_be_exported_raises() {
    let _stream = start();
    let rules = CustomRules { jvp: Some(Arc::new(|_, t| Ok(t.to_vec()))), ..Default::default() };
    let bytes = exported(|x| rules.clone().attach(x, vec![&x[0] * 3]), false);
    let (function, x) =
        (Exported::read(&bytes[..]).unwrap().into_function(), [vector(&[1.0, 2.0])]);
    assert_eq!(values(&function.call(&x, &["x".into()]).unwrap()[0]), [3.0, 6.0]);
    assert_eq!(
        jvp(|x| function.call(x, &["x".into()]), &x, &x).unwrap_err().kind(),
        ErrorKind::Unsupported
    );
}

#[test]
fn a_damaged_file_is_refused_or_still_well_formed() {
    let _stream = start();
    let bytes = exported(lookup, false);
    for end in 0..bytes.len() {
        assert_eq!(
            Exported::read(&bytes[..end]).err().map(|error| error.kind()),
            Some(ErrorKind::Format)
        );
    }
    let mut refused = 0;
    for at in (0..bytes.len()).filter(|&at| bytes[at].is_ascii_digit()) {
        let mut changed = bytes.clone();
        changed[at] = if bytes[at] == b'9' { b'1' } else { b'9' };
        let run = |file: Exported| {
            eval(&file.into_function().call(&[vector(&[2.0, 1.0])], &["x".into()])?)
        };
        refused += usize::from(Exported::read(&changed[..]).and_then(run).is_err());
    }
    assert!(refused > 10);
}
