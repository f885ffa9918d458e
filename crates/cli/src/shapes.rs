//! Shapes as they are typed and shown: `data:1x3x224x224,mask:1x128`.

use itertools::Itertools;
use rtvm_runtime::Shapes;

/// Also reads the spellings of other tools, such as `data:1,3,224,224`, `data[1,3]` and `{"data": (1, 3)}`.
pub fn parse(text: &str) -> Result<Shapes, String> {
    let (mut shapes, mut rest) = (Shapes::new(), text.trim_start_matches(parts_entries));
    while shapes.is_empty() || !bare(rest).is_empty() {
        let malformed = || format!("expected NAME:SHAPE, such as data:1x3x224x224, but got '{rest}'");
        let (name, shape, after) = first_entry(rest).ok_or_else(malformed)?;
        if shapes.insert(name.to_owned(), shape).is_some() {
            return Err(format!("'{name}' is given twice"));
        }
        rest = after.trim_start_matches(parts_entries);
    }
    Ok(shapes)
}

/// The shortest name that a shape follows, the longest such shape, and the rest. A name may hold colons, but no comma.
fn first_entry(text: &str) -> Option<(&str, Vec<usize>, &str)> {
    let starts = text.match_indices([':', '=', '[', '(']).map(|(at, _)| text.split_at(at));
    starts.filter(|(name, _)| !bare(name).is_empty() && !name.contains(',')).find_map(|(name, rest)| {
        let rest = rest.strip_prefix([':', '=']).unwrap_or(rest);
        let mut ends = [rest.len()].into_iter().chain(rest.rmatch_indices(parts_entries).map(|(at, _)| at));
        ends.find_map(|end| Some((bare(name), extents(&rest[..end])?, &rest[end..])))
    })
}

/// One kind of mark parts them all, so `1x3,4` is no shape.
fn extents(text: &str) -> Option<Vec<usize>> {
    const TIMES: [char; 4] = ['x', 'X', '×', '*'];
    let text = bare(text);
    let text = match ["[]", "()"].iter().find_map(|pair| text.strip_prefix(&pair[..1])?.strip_suffix(&pair[1..])) {
        Some("") => return Some(Vec::new()),
        Some(inside) => inside.trim().trim_end_matches(','),
        None => text,
    };
    let extents = if text.contains(TIMES) {
        text.split(TIMES).collect_vec()
    } else if text.contains(',') {
        text.split(',').collect_vec()
    } else {
        text.split_whitespace().collect_vec()
    };
    extents.iter().map(|extent| extent.trim().parse().ok()).collect::<Option<Vec<_>>>().filter(|all| !all.is_empty())
}

fn parts_entries(c: char) -> bool {
    c.is_whitespace() || c == ',' || c == ';'
}

fn bare(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || "'\"‘’“”{}".contains(c))
}

pub fn show(shapes: &Shapes) -> String {
    shapes.iter().map(|(name, shape)| format!("{name}:{}", shape.iter().format("x"))).join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shape_follows_the_last_colon() {
        let shapes = parse("input:0:1x3X8, 'mask':2 x 128").unwrap();
        assert_eq!(shapes, Shapes::from([("input:0".into(), vec![1, 3, 8]), ("mask".into(), vec![2, 128])]));
        assert_eq!(show(&shapes), "input:0:1x3x8,mask:2x128");
    }

    #[test]
    fn the_spellings_of_other_tools_give_the_same_shapes() {
        for text in [
            "data:1X3X8,1:2X128",
            "data:1,3,8,1:2,128",
            "data: 1, 3, 8; 1: 2, 128",
            "data:1 3 8 1:2 128",
            " data : 1 × 3 × 8 , 1 : 2*128, ",
            "data:[1,3,8] 1:[2 128]",
            "data[1,3,8],1[2,128]",
            "data=(1, 3, 8), 1=(2, 128,)",
            "'data:1x3x8,1:2x128'",
            "“data”:“1x3x8”,‘1’:‘2x128’",
            r#"{"data": [1, 3, 8], "1": [2, 128]}"#,
        ] {
            assert_eq!(parse(text).as_ref().map(show), Ok("1:2x128,data:1x3x8".into()), "{text}");
        }
        let odd = Shapes::from([("a[0]".into(), vec![]), ("my input".into(), vec![4]), ("x".into(), vec![5])]);
        assert_eq!(parse("a[0]:[],my input:(4,),x:5"), Ok(odd));
    }

    #[test]
    fn what_is_no_shape_is_refused() {
        for text in [
            "",
            "1x3",
            "x:",
            "x:1x3,4",
            "x:1,N,3,y:2",
            "x:[1,3",
            "x:1.5",
            ":1",
            "x:-1x3",
            "x:1x",
            "x:1,x:2",
            "x:99999999999999999999",
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
