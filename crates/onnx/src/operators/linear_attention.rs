//! Linear attention: a scan whose state is a matrix for each head, which keys write values into and queries read.

use rtvm_ir::DType;
use rtvm_ir::UnaryOp::Exp;

use super::attention::{scale_unless_zero, split_heads};
use crate::error::{Result, require};
use crate::site::Site;
use crate::term::Term;

pub(super) fn linear_attention<'s>(s: &'s Site<'s>) -> Result<Term<'s>> {
    s.attributes.irrelevant(&["chunk_size"]);
    let rules =
        [("gated_delta", [true, true]), ("linear", [false, false]), ("gated", [true, false]), ("delta", [false, true])];
    let [is_gated, is_delta] = s.attributes.choice("update_rule", &rules)?;
    let query_heads = s.attributes.count("q_num_heads", None)?;
    let key_heads = s.attributes.count("kv_num_heads", None)?;
    let heads = Some(s.attributes.int_or("v_num_heads", 0)?).filter(|&heads| heads != 0).unwrap_or(key_heads);
    require!(heads > 0 && heads % key_heads == 0 && query_heads % key_heads == 0, "the numbers of heads do not divide");

    // Each sequence is [steps, batch, heads, rows, columns].
    let by_step = |index, heads| split_heads(s.input(index).cast(DType::F32), heads).move_axis(2, 0).unsqueeze(3);
    let shared = |x: Term<'s>| {
        if heads == key_heads { x } else { x.gather(2, s.iota(&heads.into()) / (heads / key_heads) as f64) }
    };
    let queries = by_step(0, query_heads).regroup(2, 2, &[key_heads.into(), (query_heads / key_heads).into()]);
    let mut sequences = vec![shared(queries), shared(by_step(1, key_heads)), by_step(2, heads)];
    sequences.extend(is_gated.then(|| by_step(4, heads).move_axis(3, 4).apply(Exp)));
    sequences.extend(is_delta.then(|| s.input(5).cast(DType::F32).move_axis(1, 0).leading(5)));
    let [steps, batch, heads, _, depth] = sequences[1].sides()?;
    let width = sequences[2].extent(4)?;
    let scale = scale_unless_zero(s, sequences[1])?;
    let (past, dtype) = (s.optional_input(3), s.input(0).dtype()?);
    let initial = past
        .map_or_else(|| s.filled(0.0, DType::F32, [batch.clone(), heads, depth, width]), |past| past.cast(DType::F32));
    let step = |inputs: &[Term<'s>]| {
        let [mut state, q, k, v] = [0, 1, 2, 3].map(|index| inputs[index]);
        if is_gated {
            let decay = inputs[4];
            state = state * decay;
        }
        // The delta rule writes only what the state does not yet give for this key.
        let change = if is_delta {
            let rate = inputs[inputs.len() - 1];
            (v - k.matmul(state)) * rate
        } else {
            v
        };
        state = state + k.move_axis(2, 3) * change;
        Ok([state, q.matmul(state) * scale].into_iter().chain(s.wants(2).then_some(state)).collect())
    };
    let results = s.scan(&[initial], &sequences, false, &step)?;

    let state_type = past.map_or(Ok(dtype), Term::dtype)?;
    s.set_output(1, results[0].cast(state_type))?;
    results.get(2).map_or(Ok(()), |states| s.set_output(2, states.move_axis(0, 1).cast(state_type)))?;
    let packed = results[1].shape()?[2..].iter().product();
    Ok(results[1].move_axis(0, 1).reshape([batch, steps, packed]).cast(dtype))
}
