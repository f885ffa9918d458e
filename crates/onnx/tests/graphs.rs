//! Exporters' habits, shape arithmetic, and what is refused.

use itertools::iproduct;
use prost::Message;
use rtvm_ir::Tensor;
use tract_onnx::pb::attribute_proto::AttributeType;
use tract_onnx::pb::{AttributeProto, FunctionProto};

use crate::build::{Onnx, attribute, float, floats, info, int, ints, node, subgraph, text};

#[test]
fn weights_listed_as_inputs_are_constants() {
    let model =
        Onnx::new(11).input("w", "1").input("x", "2").weight(floats("w", &[1], &[3.0])).node("y = Mul x w", &[]);
    assert_eq!(model.import().inputs.len(), 1);
    assert_eq!(model.run(&[2], &[1.0, 2.0]), [3.0, 6.0]);
}

#[test]
fn each_unnamed_open_extent_is_a_symbol_of_its_own() {
    let model = Onnx::new(17).input("x", "-1 ? ? _ x_0 3").node("y = Relu x", &[]);
    assert_eq!(model.result_type(), "f32[x_0_2,x_1,x_2,x_3,x_0,3]");
}

#[test]
fn an_input_of_one_branch_may_be_a_stand_in_of_another_size() {
    let branch = |name, line| subgraph(name, "", &[line], "r");
    let branches = [branch("then_branch", "r = Add x past"), branch("else_branch", "r = Neg x")];
    let model = Onnx::new(17).input("flag", "1").input("x", "n t").input("past", "n t");
    let graph = model.node("c = Cast flag", &[int("to", 9)]).node("y = If c", &branches).import();
    assert_eq!(graph.symbols().into_iter().collect::<Vec<_>>(), ["n", "t", "t.then"]);
}

#[test]
fn stale_annotations_are_ignored() {
    let mut model = Onnx::new(17).input("x", "n 3").node("t = Relu x", &[]).node("y = Neg t", &[]);
    model.graph().value_info.push(info("t", "1 7"));
    model.graph().output = vec![info("y", "1 1 1")];
    assert_eq!(model.result_type(), "f32[n,3]");
}

#[test]
fn nodes_are_sorted_and_dead_ones_dropped() {
    let model = Onnx::new(17).input("x", "1").node("y = Sub b a", &[]).node("b = Mul a a", &[]);
    let model = model.node("dead = NonZero x", &[]).node("a = Neg x", &[]);
    assert_eq!(model.run(&[1], &[3.0]), [12.0]);
    let origins: Vec<_> = model.import().nodes.into_iter().flat_map(|node| node.origins).collect();
    assert_eq!(origins, ["A", "B", "Y"]);
}

#[test]
fn a_malformed_graph_is_refused() {
    let error = |lines: &[&str]| lines.iter().fold(Onnx::new(17).input("x", "2"), |m, line| m.node(line, &[])).error();
    assert_eq!(error(&["y = Add x a", "a = Neg y"]), "the graph has a cycle: node 'Y' depends on its own result");
    assert_eq!(error(&["y = Neg x", "y = Abs x"]), "node 'Y' defines 'y', which is already defined");
    assert_eq!(error(&["y = Add x z"]), "node 'Y' (Add): 'z' is no input, no weight and no node's output");
    assert_eq!(error(&["y = Add x"]), "node 'Y' (Add): its input 2 is missing");
    assert_eq!(error(&[]), "output 'y': 'y' is no input, no weight and no node's output");
    let mismatch = Onnx::new(17).input("x", "2").input("z", "3").node("y = Add x z", &[]);
    assert_eq!(mismatch.error(), "node 'Y' (Add): shapes [2] and [3] do not broadcast");
}

#[test]
fn all_unsupported_operators_are_listed_at_once() {
    let branch = subgraph("then_branch", "", &["inner = StringSplit e"], "inner");
    let mut model = Onnx::new(17).input("x", "2").node("y = If x", &[branch]).node("e = com.example.Relu d", &[]);
    for line in ["a = StringNormalizer x", "b = StringNormalizer a", "c = StringNormalizer b", "d = StringNormalizer c"]
    {
        model = model.node(line, &[]);
    }
    let expected = "the model uses operators that rtvm does not support:
  StringNormalizer: 4 nodes ('A', 'B', 'C', ...)
  StringSplit: 1 node ('INNER')
  com.example.Relu: 1 node ('E')
docs/operators.md lists those that it does";
    assert_eq!(model.error(), expected);
}

#[test]
fn what_an_operator_does_not_read_is_refused() {
    let error = |line, attributes: &[_]| Onnx::new(17).input("x", "1 1 4").node(line, attributes).error();
    let kernel = ints("kernel_shape", &[2]);
    assert_eq!(error("y = Relu x", &[int("gain", 2)]), "node 'Y' (Relu): the attribute 'gain' is not supported");
    assert_eq!(error("y = Relu x x", &[]), "node 'Y' (Relu): its input 2 is not supported");
    assert_eq!(error("p y = Relu x", &[]), "node 'P' (Relu): its output 2 is not supported");
    assert!(error("y = MaxPool x", &[kernel, text("auto_pad", "SAME")]).contains("auto_pad='SAME' is not supported"));
    assert!(error("y = Softmax x", &[float("axis", 1.0)]).contains("'axis' must be of type INT, found FLOAT"));
}

#[test]
fn shape_arithmetic_stays_symbolic() {
    let model = Onnx::new(17).input("x", "n 6 h").ints("zero", &[0]).ints("two", &[2]).ints("rest", &[-1]);
    let model = model.node("shape = Shape x", &[]).node("n = Gather shape zero", &[]).node("twice = Mul n two", &[]);
    let model = model.node("target = Concat twice rest", &[int("axis", 0)]).node("y = Reshape x target", &[]);
    assert_eq!(model.result_type(), "f32[2*n,3*h]");

    let model = Onnx::new(18).input("x", "n 6").node("shape = Shape x", &[]).node("all = ReduceProd shape", &[]);
    assert_eq!(model.node("y = Reshape x all", &[]).result_type(), "f32[6*n]");
}

#[test]
fn fixed_extents_fold_through_floats() {
    let model =
        Onnx::new(17).input("x", "n 9").ints("zero", &[0]).ints("one", &[1]).weight(floats("half", &[], &[0.5]));
    let model = model.node("width = Shape x", &[int("start", 1)]).node("real = Cast width", &[int("to", 1)]);
    let model = model.node("scaled = Mul real half", &[]).node("end = Cast scaled", &[int("to", 7)]);
    assert_eq!(model.node("y = Slice x zero end one", &[]).result_type(), "f32[n,4]");
}

#[test]
fn pytorchs_spelling_of_expand_stays_symbolic() {
    let model = Onnx::new(17).input("x", "n").weight(floats("token", &[1, 2], &[7.0, 8.0])).ints("keep", &[-1]);
    let model = model.ints("flags", &[-1, -1]).ints("ones", &[1, 1]).node("n = Shape x", &[]);
    let model = model.node("asked = Concat n keep", &[int("axis", 0)]).node("kept = Equal asked flags", &[]);
    let model = model.node("shape = Where kept ones asked", &[]).node("y = Expand token shape", &[]);
    assert_eq!(model.result_type(), "f32[n,2]");
    assert_eq!(model.run(&[2], &[0.0; 2]), [7.0, 8.0, 7.0, 8.0]);
}

#[test]
fn extents_scaled_in_floats_need_no_run_time_symbol() {
    let model = Onnx::new(17).input("x", "n 6 h").weight(floats("scales", &[3], &[1.0, 0.5, 1.5]));
    let model = model.node("shape = Shape x", &[]).node("real = Cast shape", &[int("to", 1)]);
    let model = model.node("scaled = Mul real scales", &[]).node("whole = Floor scaled", &[]);
    let model = model.node("sizes = Cast whole", &[int("to", 7)]).node("y = ConstantOfShape sizes", &[]);
    assert_eq!(model.result_type(), "f32[n,3,div(3*h,2)]");
}

#[test]
fn a_repeated_search_binds_one_symbol() {
    let model = Onnx::new(17).input("x", "3").node("a = NonZero x", &[]).node("b = NonZero x", &[]);
    let model = model.node("y = Add a b", &[]);
    assert_eq!(model.import().binders().len(), 1);
    assert_eq!(model.run(&[3], &[1.0, 0.0, 5.0]), [0.0, 4.0]);
}

#[test]
fn an_extent_that_grows_too_involved_becomes_a_symbol() {
    // Each round keeps the larger half, by bounds whose signs the shapes leave open.
    let mut model = Onnx::new(17).input("x", "n").ints("two", &[2]).ints("one", &[1]).node("x0 = Neg x", &[]);
    for (this, next) in (0..6).map(|round| (round, round + 1)) {
        let lines = [
            format!("n{this} = Shape x{this}"),
            format!("half{this} = Div n{this} two"),
            format!("start{this} = Sub half{this} one"),
            format!("x{next} = Slice x{this} start{this} n{this}"),
        ];
        model = lines.iter().fold(model, |model, line| model.node(line, &[]));
    }
    let model = model.node("y = Neg x6", &[]);
    assert!(!model.import().binders().is_empty());
    let x: Vec<_> = (0..100u8).map(f32::from).collect();
    assert_eq!(model.run(&[100], &x), [96.0, 97.0, 98.0, 99.0]);
}

#[test]
fn data_that_does_not_suit_a_node_is_an_error_that_names_it() {
    for (line, data, expected) in [
        ("y = Reshape x i", [3.0, 1.0], "differ in their number of elements"),
        ("y = Expand x i", [-2.0, 2.0], "not negative"),
        ("y = GatherElements x i", [0.0, 2.0], "the index 2 is outside an axis of extent 2"),
        ("y = ScatterElements x i x", [-3.0, 0.0], "the index -3 is outside an axis of extent 2"),
        ("y = ReduceSum x i", [0.0, 1.0], "the index 1 is outside an axis of extent 1"),
        ("y = Pad x i", [-2.0, -2.0], "negative extent"),
    ] {
        let graph = Onnx::new(17).input("x", "2").node("i = Cast x", &[int("to", 7)]).node(line, &[]).import();
        let error = rtvm_ops::run_graph(&graph, &[Tensor::from_vec::<f32>([2], data.into())]).unwrap_err();
        assert!(error.to_string().starts_with("node 'Y'") && error.to_string().contains(expected), "{line}: {error}");
    }
}

#[test]
fn random_numbers_have_their_distribution_and_follow_the_seed() {
    const COUNT: usize = 40_000;
    let draw =
        |line, attributes: &[_]| Onnx::new(17).input("x", "n").node(line, attributes).run(&[COUNT], &[0.0; COUNT]);
    let shape = || ints("shape", &[COUNT as i64]);
    for (line, attributes, mean, variance) in [
        ("y = RandomNormal", vec![shape(), float("mean", 3.0), float("scale", 2.0)], 3.0, 4.0),
        ("y = RandomNormalLike x", vec![], 0.0, 1.0),
        ("y = RandomUniform", vec![shape(), float("low", -2.0), float("high", 4.0)], 1.0, 3.0),
        ("y = RandomUniformLike x", vec![], 0.5, 1.0 / 12.0),
    ] {
        let numbers = draw(line, &attributes);
        let moment = |power| numbers.iter().map(|x| (x - mean).powi(power)).sum::<f64>() / COUNT as f64;
        assert!(moment(1).abs() < 0.02 * f64::sqrt(variance) && (moment(2) / variance - 1.0).abs() < 0.03, "{line}");
        let reseeded = draw(line, &[&attributes[..], &[float("seed", 7.0)]].concat());
        assert!(numbers == draw(line, &attributes) && numbers != reseeded, "{line}");
    }
}

#[test]
fn a_value_that_is_only_measured_keeps_its_check() {
    let measured = ["s = Squeeze x", "y = Shape s"];
    let direct = measured.iter().fold(Onnx::new(17).input("x", "n 2"), |model, line| model.node(line, &[]));
    let branches = ["then_branch", "else_branch"]
        .map(|name| subgraph(name, "", &["s = Squeeze x", "t = Shape s", "u = Size t"], "u"));
    let choose = |line, branches: &[_]| {
        let model = Onnx::new(17).input("x", "n 2").node("m = ReduceMax x", &[]);
        model.node("c = Cast m", &[int("to", 9)]).node(line, branches)
    };
    let squeezing = ["then_branch", "else_branch"].map(|name| subgraph(name, "", &["s = Squeeze x"], "s"));
    let outside = choose("r = If c", &squeezing).node("t = Shape r", &[]).node("y = Size t", &[]);
    for (model, expected) in
        [(direct, vec![3.0, 2.0]), (choose("y = If c", &branches), vec![2.0]), (outside, vec![2.0])]
    {
        assert_eq!(model.run(&[3, 2], &[0.0; 6]), expected);
        let simplified = rtvm_passes::simplify(model.import(), &Default::default()).unwrap();
        let error = rtvm_ops::run_graph(&simplified, &[Tensor::from_vec([1, 2], vec![0f32; 2])]).unwrap_err();
        assert!(error.to_string().contains("an open extent of 1 changes the result's rank"), "{error}");
    }
}

#[test]
fn random_numbers_in_a_loop_are_refused() {
    let body = subgraph("body", "i c", &["r = RandomUniformLike x"], "c r");
    let model = Onnx::new(17).input("x", "2").ints("n", &[3]).ints("one", &[1]).node("go = Cast one", &[int("to", 9)]);
    assert!(model.node("y = Loop n go", &[body]).error().contains("each iteration would get the same ones"));
}

#[test]
fn an_unsupported_operator_in_a_functions_default_is_refused() {
    let refers = |name| AttributeProto { ref_attr_name: "g".into(), ..attribute(name, AttributeType::Graph) };
    let node = vec![node("r = If c", &[refers("then_branch"), refers("else_branch")])];
    let (input, output) = (vec!["c".into()], vec!["r".into()]);
    let function = FunctionProto {
        name: Some("F".into()),
        domain: Some("local".into()),
        input,
        output,
        node,
        ..Default::default()
    };
    // tract's types lack a function's defaults, so those are written by their field numbers.
    let mut function = function.encode_to_vec();
    prost::encoding::message::encode(11, &subgraph("g", "", &["s = StringSplit c"], "s"), &mut function);
    let model = Onnx::new(17).input("x", "").node("c = Cast x", &[int("to", 9)]).node("y = local.F c", &[]);
    let mut bytes = model.bytes();
    prost::encoding::bytes::encode(25, &function, &mut bytes);
    let error = rtvm_onnx::import_bytes(&bytes).unwrap_err().to_string();
    assert!(error.ends_with("(StringSplit): rtvm does not support this operator"), "{error}");
}

#[test]
fn an_attribute_that_an_integer_type_cannot_hold_is_refused() {
    const UINT32: i64 = 12;
    let error = |line, attribute| {
        Onnx::new(17).input("x", "2 2").node("u = Cast x", &[int("to", UINT32)]).node(line, &[attribute]).error()
    };
    assert!(error("y = Gemm u u", float("alpha", -1.0)).contains("-1 cannot be combined exactly with u32[2,2]"));
    assert!(error("y = Gemm u u u", float("beta", 0.5)).contains("0.5 cannot be combined exactly"));
    assert!(error("y = Shrink u", float("bias", -1.0)).contains("-1 cannot be combined exactly"));
}

#[test]
fn an_attention_scale_of_zero_is_not_taken_for_the_default() {
    let model = Onnx::new(23).input("x", "1 1 2 2").node("y = Attention x x x", &[float("scale", 0.0)]);
    assert!(model.error().contains("a 'scale' of 0 is not supported"));
}

#[test]
fn causal_attention_needs_a_key_for_each_query() {
    let model = Onnx::new(17).input("q", "1 n 2").weight(floats("k", &[1, 3, 2], &[1.0; 6]));
    let model =
        model.node("y = com.microsoft.MultiHeadAttention q k k", &[int("num_heads", 1), int("unidirectional", 1)]);
    assert_eq!(model.run(&[1, 3, 2], &[0.0; 6]).len(), 6);
    let error = rtvm_ops::run_graph(&model.import(), &[Tensor::from_vec([1, 2, 2], vec![0f32; 4])]).unwrap_err();
    assert!(error.to_string().contains("one new key for each"), "{error}");
}

#[test]
fn unique_counts_all_nans_as_one_value() {
    let counts = Onnx::new(17).input("x", "5").node("u first inverse y = Unique x", &[]);
    assert_eq!(counts.run(&[5], &[1.0, f32::NAN, 1.0, f32::NAN, 0.0]), [1.0, 2.0, 2.0]);
}

/// ONNX's own cases have no number of more than 8 bits.
#[test]
fn packing_agrees_with_setting_one_bit_at_a_time() {
    const UINT8: i64 = 2;
    const UINT32: i64 = 12;
    for ((radix, digits), (storage, word_bits)) in
        iproduct!([(2u64, 1), (2, 62), (3, 39), (11, 3), (256, 7)], [(UINT8, 8), (UINT32, 32)])
    {
        let codes: Vec<u64> = (0..200).map(|index| (index * index * 7 + index / 3 + radix - 1) % radix).collect();
        let number_bits = (radix.pow(digits) - 1).ilog2() + 1;
        let numbers = codes.chunks(digits as usize).map(|group| group.iter().rfold(0, |sum, code| sum * radix + code));
        let bits: Vec<_> = numbers.flat_map(|number| (0..number_bits).map(move |bit| number >> bit & 1)).collect();
        let words: Vec<_> =
            bits.chunks(word_bits).map(|word| word.iter().rfold(0, |sum, bit| 2 * sum + bit) as f64).collect();

        let format = [int("radix", radix as i64), int("group_size", digits.into())];
        let packing = [&format[..], &[int("output_type", storage)]].concat();
        let given = || Onnx::new(29).input("x", "n").node("c = Cast x", &[int("to", UINT8)]);
        let x: Vec<_> = codes.iter().map(|&code| code as f32).collect();
        assert_eq!(given().node("y = Pack c", &packing).run(&[x.len()], &x), words, "{radix}^{digits}");
        let back = given().node("p = Pack c", &packing).node("n = Size c", &[]).node("y = Unpack p n", &format);
        assert!(back.run(&[x.len()], &x).into_iter().eq(x.iter().map(|&code| f64::from(code))), "{radix}^{digits}");
    }
}

#[test]
fn weights_of_reordered_n_grams_are_refused() {
    let weights = AttributeProto { floats: vec![1.0, 2.0], ..attribute("weights", AttributeType::Floats) };
    let mut attributes = vec![text("mode", "TFIDF"), weights, ints("ngram_indexes", &[1, 0])];
    attributes.extend([ints("pool_int64s", &[5, 6]), ints("ngram_counts", &[0])]);
    attributes.extend(["min_gram_length", "max_gram_length", "max_skip_count"].map(|name| int(name, 1)));
    let model = Onnx::new(17).input("x", "3").node("i = Cast x", &[int("to", 7)]);
    assert!(model.node("y = TfIdfVectorizer i", &attributes).error().contains("disagree on 'weights'"));
}
