//! Categories. Variables and events are in the one that the first word of their name says.

use super::events::EVENTS;
use super::performance::Variable;
use super::{Answer, item, registry};
use crate::abi::constants::ToolError;
use crate::arguments::{Ptr, TextOut};

/// A category, and the indices of what is in it.
#[derive(Default)]
struct Category {
    name: String,
    controls: Vec<usize>,
    variables: Vec<usize>,
    events: Vec<usize>,
}

/// In order of first mention. Settings come last because only they can be added, so no index ever moves.
fn categories() -> Answer<Vec<Category>> {
    let (registry, mut all) = (registry()?, Vec::<Category>::new());
    let mut file = |names: Vec<String>, list: fn(&mut Category) -> &mut Vec<usize>| {
        for (index, name) in names.iter().enumerate() {
            let name = name.split('_').next().unwrap_or(name);
            let place = all.iter().position(|category| category.name == name).unwrap_or_else(|| {
                all.push(Category { name: name.into(), ..Category::default() });
                all.len() - 1
            });
            list(&mut all[place]).push(index);
        }
    };
    file(Variable::all().map(Variable::name).collect(), |it| &mut it.variables);
    file(EVENTS.iter().map(|event| event.name.into()).collect(), |it| &mut it.events);
    file(registry.descriptions().iter().map(|it| it.spec.name.into()).collect(), |it| &mut it.controls);
    Ok(all)
}

fn list(members: Vec<usize>, len: usize, indices: Ptr<usize>) -> Answer {
    Ok(indices.write(members.into_iter().take(len))?)
}

/// `MPI_T_category_get_num`.
pub fn t_category_get_num() -> Answer<usize> {
    Ok(categories()?.len())
}

/// `MPI_T_category_changed`. Categories change only when a setting is added.
pub fn t_category_changed() -> Answer<usize> {
    Ok(registry()?.count())
}

/// `MPI_T_category_get_index`.
pub fn t_category_get_index(name: String) -> Answer<usize> {
    categories()?.iter().position(|category| category.name == name).ok_or(ToolError::InvalidName)
}

/// `MPI_T_category_get_info`.
pub fn t_category_get_info(
    cat_index: i32,
    name: TextOut,
    name_len: Ptr<usize>,
    desc: TextOut,
    desc_len: Ptr<usize>,
) -> Answer<(usize, usize, usize)> {
    let category = item(categories()?, cat_index)?;
    name.write_sized(&category.name, name_len)?;
    desc.write_sized(&format!("Variables and events whose names begin with `{}`.", category.name), desc_len)?;
    Ok((category.controls.len(), category.variables.len(), 0))
}

/// `MPI_T_category_get_num_events`.
pub fn t_category_get_num_events(cat_index: i32) -> Answer<usize> {
    Ok(item(categories()?, cat_index)?.events.len())
}

/// `MPI_T_category_get_cvars`.
pub fn t_category_get_cvars(cat_index: i32, len: usize, indices: Ptr<usize>) -> Answer {
    list(item(categories()?, cat_index)?.controls, len, indices)
}

/// `MPI_T_category_get_pvars`.
pub fn t_category_get_pvars(cat_index: i32, len: usize, indices: Ptr<usize>) -> Answer {
    list(item(categories()?, cat_index)?.variables, len, indices)
}

/// `MPI_T_category_get_events`.
pub fn t_category_get_events(cat_index: i32, len: usize, indices: Ptr<usize>) -> Answer {
    list(item(categories()?, cat_index)?.events, len, indices)
}

/// `MPI_T_category_get_categories`. No category holds others.
pub fn t_category_get_categories(cat_index: i32) -> Answer {
    item(categories()?, cat_index).map(drop)
}
