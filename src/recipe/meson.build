recipe_dep = declare_dependency(
  link_with: static_library('recipe',
    'dockerfile.c',
    'dockerfile_steps.c',
    'ignore.c',
    'instructions.c',
    'paths.c',
    'recipe.c',
    'words.c',
    dependencies: base_dep),
  dependencies: base_dep)
