//! Quotes that may be CSV's, or may be part of the text.

use super::{assert_fails, figures};

const KEYED: &str = "--time t --unit s --key id --dedup 1h";

/// A hundred rows, with the given keys in the third and the ninety-sixth.
fn log_with(first: &str, second: &str) -> String {
    let row = |time| match time {
        3 => format!("3,{first},z\n"),
        96 => format!("96,{second},z\n"),
        _ => format!("{time},k{time},z\n"),
    };
    format!("t,id,more\n{}", (1..=100).map(row).collect::<String>())
}

#[test]
fn a_stray_quote_never_swallows_rows() {
    for (delimiter, name) in [("\t", "tab"), (",", ","), (";", ";")] {
        for end in ["\n", "\r\n", "\r"] {
            for second in ["\"b", "b\"", "b\"c", "b"] {
                let file = log_with("\"a", second);
                let file = file.replace(',', delimiter).replace('\n', end);
                let options = format!("{KEYED} --delimiter {name}");
                assert_fails(&file, &options, &["line 4: ", "quote", "--quoting none"]);
                let report = figures(&file, &format!("{options} --quoting none"));
                assert_eq!([&report["rows"], &report["firsts"]], [100, 100]);
            }
        }
    }
}

#[test]
fn a_stray_quote_is_named_wherever_it_stands() {
    for (file, line) in [
        ("t,id,\"more\n1,a,z\n2,b,z\"\n3,c,z\n", "line 1: "),
        ("id,t\n\"a,1\nb\",2\n", "line 2: "),
        ("t,id,more\n1,a,\"z\n2,b,z\"\n", "line 2: "),
        ("t,id,more\n1,\"a,z\"\n", "line 2: "),
        ("t,id\n1,ab\n2,\"a\"b\n", "line 3: "),
    ] {
        assert_fails(file, KEYED, &[line, "quote", "--quoting none"]);
    }
}

#[test]
fn a_quoted_key_among_tabs_is_not_merged_with_a_bare_one() {
    let file = log_with("\"x\"", "x").replace(',', "\t");
    let options = format!("{KEYED} --delimiter tab");
    let both = ["line 4: ", "quote", "--quoting none", "--quoting csv"];
    assert_fails(&file, &options, &both);
    for (quoting, duplicates) in [("none", 0), ("csv", 1)] {
        let report = figures(&file, &format!("{options} --quoting {quoting}"));
        assert_eq!(report["duplicates"], duplicates);
    }
}

#[test]
fn quotes_with_one_sound_reading_need_no_option() {
    for (file, options) in [
        ("t,id\n1,\"x\"\n2,x\n", ""),
        ("t,id\n1,\"x\"\"y\" \n2,x\"y\n", ""),
        ("note,t,id\n\"a\nb\",1,x\n,2,x\n", ""),
        ("t,id,note\n1,x,\"a,b,c\nd,e,f\"\n2,x,\n", ""),
        ("\"t\"\t\"id\"\n1\t\"x\"\n2\t\"x\"\n", " --delimiter tab"),
        (
            "t\tid\tnote\n1\tx\t\"a, b\"\n2\tx\t5\"\n",
            " --delimiter tab",
        ),
        ("t,id,note\n1,x,\"a\n5,e,f\"\n2,x,\n", " --quoting csv"),
    ] {
        let report = figures(file, &format!("{KEYED}{options}"));
        assert_eq!([&report["rows"], &report["duplicates"]], [2, 1], "{file:?}");
    }
}
