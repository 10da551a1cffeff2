//! The items of the C header, one a line.

/// A struct is one item, since a new field changes its size. An enum's constants are an item each.
pub fn listing(header: &str) -> Vec<String> {
    let (mut items, mut code) = (Vec::new(), String::new());
    for line in header.lines().map(|line| line.split("//").next().unwrap_or_default().trim()) {
        if line.starts_with("#define") {
            items.push(line.to_owned());
        } else if !line.starts_with('#') && !["", "extern \"C\" {", "}"].contains(&line) {
            code.extend([line, " "]);
            if line.ends_with(';') && code.matches('{').count() == code.matches('}').count() {
                items.extend(declared(code.trim()));
                code.clear();
            }
        }
    }
    items
}

fn declared(declaration: &str) -> Vec<String> {
    let Some((constants, name)) = declaration.strip_prefix("typedef enum {").and_then(|rest| rest.split_once("} "))
    else {
        return vec![declaration.to_owned()];
    };
    let constants = constants.split(',').map(str::trim).filter(|constant| !constant.is_empty());
    constants.map(|constant| format!("typedef enum {{ {constant}, .. }} {name}")).collect()
}

#[test]
fn comments_and_line_breaks_are_no_part_of_an_item() {
    let header = "#ifndef H\n#define N 8 // eight\ntypedef enum {\n  // yes;\n  A = 0,\n  B = 1,\n} E;\n\
                  typedef struct {\n  int a;\n  int b;\n} S;\nextern \"C\" {\nE f(int a,\n    S *b);\n}  // end\n#endif";
    let items = [
        "#define N 8",
        "typedef enum { A = 0, .. } E;",
        "typedef enum { B = 1, .. } E;",
        "typedef struct { int a; int b; } S;",
        "E f(int a, S *b);",
    ];
    assert_eq!(listing(header), items);
}
