//! Plots of time and bandwidth against message size, as SVG. Both axes are logarithmic.

use std::collections::BTreeMap;

use super::suites::Suite;
use super::table::{Column, FEWEST_SIZES};

/// The edges of the plotted area.
const LEFT: f64 = 70.0;
const RIGHT: f64 = 640.0;
const TOP: f64 = 40.0;
const BOTTOM: f64 = 380.0;

/// Okabe and Ito's colours, which readers with any colour vision can tell apart.
const COLOURS: [&str; 8] =
    ["#d55e00", "#0072b2", "#56b4e9", "#009e73", "#e69f00", "#cc79a7", "#000000", "#f0e442"];

/// A stack's name, and its figure at each size.
type Line<'a> = (&'a str, Vec<(f64, f64)>);

/// Two named pictures for each kind of case that was run at many sizes.
pub fn against_size(suite: &Suite, cases: &[String], columns: &[Column]) -> Vec<(String, String)> {
    let mut kinds = BTreeMap::<&str, Vec<(&String, f64)>>::new();
    for case in cases {
        if let Some((kind, Ok(bytes))) = case.split_once(':').map(|(kind, size)| (kind, size.parse())) {
            kinds.entry(kind).or_default().push((case, bytes));
        }
    }
    let mut pictures = Vec::new();
    for (kind, sizes) in kinds.into_iter().filter(|(_, sizes)| sizes.len() >= FEWEST_SIZES) {
        let lines = |convert: fn(f64, f64) -> f64| -> Vec<Line> {
            let points = |column: &Column| {
                let point = |&(case, bytes): &(&String, f64)| {
                    Some((bytes, convert(bytes, column.figure(case, suite)?)))
                };
                sizes.iter().filter_map(point).collect()
            };
            columns.iter().map(|column| (column.name.as_str(), points(column))).collect()
        };
        let time = draw(&format!("{kind}: µs for one message"), &lines(|_, microseconds| microseconds));
        let bandwidth =
            draw(&format!("{kind}: GB/s"), &lines(|bytes, microseconds| bytes / microseconds / 1e3));
        pictures.extend([(format!("{kind}-time"), time), (format!("{kind}-bandwidth"), bandwidth)]);
    }
    pictures
}

/// The whole powers of `base` that enclose `values`, as exponents.
fn decades(values: impl Iterator<Item = f64> + Clone, base: f64) -> (i32, i32) {
    let exponents = values.map(|value| value.log(base));
    let (low, high) = (exponents.clone().reduce(f64::min), exponents.reduce(f64::max));
    let low = low.unwrap_or(0.0).floor() as i32;
    (low, (high.unwrap_or(0.0).ceil() as i32).max(low + 1))
}

fn draw(title: &str, lines: &[Line]) -> String {
    let points = lines.iter().flat_map(|(_, points)| points);
    let (across, up) = (decades(points.clone().map(|it| it.0), 4.0), decades(points.map(|it| it.1), 10.0));
    let share = |exponent: f64, (low, high): (i32, i32)| (exponent - f64::from(low)) / f64::from(high - low);
    let x = |bytes: f64| LEFT + (RIGHT - LEFT) * share(bytes.log(4.0), across);
    let y = |figure: f64| BOTTOM - (BOTTOM - TOP) * share(figure.log10(), up);
    let label = |x: f64, y: f64, style: &str, text: &str| {
        format!("<text x='{x:.0}' y='{y:.0}' {style}>{text}</text>\n")
    };

    let mut svg = String::from(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 760 430' font-family='sans-serif' font-size='12'>\n\
         <rect width='760' height='430' fill='white'/>\n",
    );
    svg += &label(LEFT, TOP - 15.0, "font-size='15'", title);
    svg += &label((LEFT + RIGHT) / 2.0, BOTTOM + 38.0, "text-anchor='middle'", "message size, bytes");
    for power in across.0..=across.1 {
        let at = x(4f64.powi(power));
        let size = format!("{}{}", 4u32.pow(power as u32 % 5), ["", "K", "M", "G"][power as usize / 5]);
        svg += &format!("<path d='M{at:.0} {TOP}V{BOTTOM}' stroke='#ddd'/>\n");
        svg += &label(at, BOTTOM + 18.0, "text-anchor='middle'", &size);
    }
    for figure in (up.0..=up.1).map(|power| 10f64.powi(power)) {
        svg += &format!("<path d='M{LEFT} {:.0}H{RIGHT}' stroke='#ddd'/>\n", y(figure));
        svg += &label(LEFT - 8.0, y(figure) + 4.0, "text-anchor='end'", &figure.to_string());
    }
    // Backwards, so that the first line is on top.
    for (index, (name, points)) in lines.iter().enumerate().rev() {
        let (colour, width) = (COLOURS[index % COLOURS.len()], if index == 0 { 3.0 } else { 1.3 });
        let path: String =
            points.iter().map(|&(bytes, figure)| format!("{:.1},{:.1} ", x(bytes), y(figure))).collect();
        svg += &format!("<polyline points='{path}' fill='none' stroke='{colour}' stroke-width='{width}'/>\n");
        svg += &label(
            RIGHT + 20.0,
            TOP + 12.0 + 20.0 * index as f64,
            &format!("fill='{colour}' font-weight='bold'"),
            name,
        );
    }
    svg + "</svg>\n"
}
