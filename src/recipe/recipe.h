/* What a build does: a list of steps, compiled from a Dockerfile or put together by an API dialect. Nothing
 * in src/recipe does I/O. */
#pragma once

#include "recipe/words.h"

#define RECIPE_STEPS_MAX 1000
#define RECIPE_STAGES_MAX 100
/* Of the variables that are set at one time, each counted as NAME=value and a NUL. */
#define RECIPE_VARIABLES_MAX_BYTES (128 * 1024UL)

typedef enum {
    SOURCE_NONE,
    SOURCE_NAMED, /* a template if there is one of this name and tag, and otherwise an image */
    SOURCE_IMAGE,
    SOURCE_TEMPLATE,
    SOURCE_SCRATCH,
    SOURCE_STAGE,
    SOURCE_SNAPSHOT, /* the name is its id */
    SOURCE_UPLOAD,   /* the name is its hash. FROM reads it as an image, and COPY as a tar of files */
} SourceKind;

typedef struct {
    SourceKind kind;
    char *name;
    unsigned stage;
} Source;

/* A file whose contents are in the recipe. */
typedef struct {
    char *name, *text;
    bool expands;
} Document;

typedef enum {
    STEP_FROM,
    /* These six take their words as they are: a program and its arguments, or with `in_shell` one command. A
     * RUN that has a document runs that, as a script. */
    STEP_RUN,
    STEP_CMD,
    STEP_ENTRYPOINT,
    STEP_SHELL,
    STEP_START, /* with no words, an inherited one is dropped. Either way an inherited READY is */
    STEP_READY,
    /* These expand them, with `user` and `mode`, as words.h does. */
    STEP_COPY, /* patterns of paths in the source, then the destination */
    STEP_ENV,  /* a name, its value, and so on */
    STEP_ARG,  /* the same, for the build alone */
    STEP_WORKDIR,
    STEP_USER,
} StepKind;

typedef struct {
    StepKind kind;
    char *text;    /* for the log */
    unsigned line; /* or 0 */
    bool force;    /* it and all after it run even if they are in the cache */

    GPtrArray *words; /* its `pdata` ends with NULL */
    GPtrArray *documents;
    Source source;  /* FROM and COPY */
    unsigned stage; /* FROM: the number of the stage that it begins */
    bool in_shell;
    bool unpacks; /* COPY: a tar archive is unpacked */
    bool creates; /* USER: the user is added if it is missing */
    /* RUN: whom to run as, or NULL. COPY: who owns the files; "" is the stage's user, and NULL is root for an
     * upload's files and their own owners for others. */
    char *user;
    char *mode; /* COPY: octal, or NULL */
} Step;

/* Its first step is a FROM, and its last stage is the result. */
typedef struct {
    GPtrArray *steps;
    char escape;
} Recipe;

Recipe *recipe_new(void);
void recipe_free(Recipe *recipe);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Recipe, recipe_free)

/* Appends an empty step. `text` is cut to one short line. */
Step *recipe_add(Recipe *recipe, StepKind kind, const char *text);
/* Appends a word that stands for exactly this text, whatever the kind of step. */
void step_add_literal(Step *step, char escape, const char *text);
void step_add_document(Step *step, const char *name, const char *text, bool expands);
void document_free(Document *document);

/* Its words, expanded. */
char **step_expand(const Step *step, Scope *scope, GError **error);
/* Does an ENV or an ARG. The variables are also set in `*exported`, unless that is NULL. */
bool step_assign(const Step *step, Scope *scope, char ***exported, GError **error);
