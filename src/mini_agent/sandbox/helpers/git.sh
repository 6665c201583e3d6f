# What mini-agent asks of git, always inside a sandbox. scripts.py calls these functions.
#
# $start is a folder in the private copy. It remembers how the checkout began:
#   head, branch   where HEAD was
#   known          every commit that the user had, each after a ^, as rev-list takes them
#   staged         there if anything was staged

export GIT_CONFIG_PARAMETERS="'core.hooksPath=/dev/null' 'diff.noprefix=false'"

enter() {
    cd -- "$1" || return
    export GIT_DIR=.git GIT_WORK_TREE=.
    folder=$(git rev-parse --absolute-git-dir 2>/dev/null) || return
    start=$folder/mini-agent
}

note_start() {
    mkdir "$start" 2>/dev/null || return 0
    git rev-parse -q --verify HEAD >"$start/head"
    git symbolic-ref -q HEAD >"$start/branch"
    { git rev-parse --all; cat "$start/head"; stashes; } | sed 's/^/^/' >"$start/known"
    git diff-index --cached --quiet HEAD 2>/dev/null || touch "$start/staged"
    # The program of a filter such as git-crypt's is not here, so its files must be left alone.
    git config --name-only --get-regexp '^filter\..*\.required$' | while read -r key; do
        name=${key#filter.}
        test "$name" = lfs.required && continue
        git ls-files -z ":(attr:filter=${name%.required})" | pass_over -c "$key=false"
    done
}

# Have git take the files on standard input for unchanged.
pass_over() { git "$@" update-index -z --skip-worktree --stdin; }

pass_over_listed() { xargs -0 git --literal-pathspecs ls-files -z -- <"$1" | pass_over; }

# A merge or rebase with --autostash keeps its stash apart from the others.
stashes() {
    git stash list --format=%H
    cat "$folder"/{MERGE_AUTOSTASH,rebase-merge/autostash,rebase-apply/autostash} 2>/dev/null
}

is_in_the_files() {
    git stash show -p --binary --no-ext-diff --no-textconv --include-untracked "$1" |
        git apply --reverse --check 2>/dev/null
}

on_new_commits() { git "$@" --stdin <"$start/known"; }

# Prints one fact on each line. $1 lists the hidden files.
describe() {
    old=$(cat "$start/head")
    on_head=$(on_new_commits rev-list --count --ignore-missing HEAD)
    echo "old $old"
    echo "head $(git rev-parse -q --verify HEAD)"
    echo "on-head $on_head"
    echo "in-all $(on_new_commits rev-list --count --ignore-missing HEAD --branches --tags)"
    test -e "$start/staged" && echo staged
    branch=$(git symbolic-ref -q HEAD) || echo detached

    # HEAD follows the user's branch if it is on that branch, or has only added commits to it.
    if test -z "$old" || { test -n "$branch" && test "$branch" = "$(cat "$start/branch")"; }; then
        echo follows
    elif git merge-base --is-ancestor "$old" HEAD; then
        test "$(git rev-list --count "$old..HEAD")" = "$on_head" && echo follows
    fi

    for id in $(stashes); do
        grep -q "$id" "$start/known" || is_in_the_files "$id" || echo "stash $id"
    done
    on_new_commits log --format= --name-only -z -M100% --diff-filter=AMT --ignore-missing \
        HEAD --branches --tags |
        tr '\0' '\n' | grep -Fxf <(tr '\0' '\n' <"$1") | sort -u | sed 's/^/hidden /'
}

# bundle FILE STASH...
bundle() {
    file=$1
    shift
    for id; do git update-ref "refs/stashes/$id" "$id" || return; done
    # No deltas: the user's repository has another object under the id of each placeholder.
    on_new_commits -c pack.window=0 bundle create --quiet "$file" --ignore-missing \
        HEAD --branches --tags --glob=refs/stashes
}

# Keep the files whose patterns $1 lists out of every checkout, as a sparse checkout does.
never_check_out() {
    patterns=$folder/info/sparse-checkout
    mkdir -p "$folder/info"
    if test "$(git config --bool core.sparseCheckout)" != true || ! test -f "$patterns"; then
        { echo '/*'; git -c core.quotePath=false ls-files -t | sed -n 's|^S |!/|p'; } >"$patterns"
    fi
    tr '\0' '\n' <"$1" | { grep -vFxf "$patterns"; true; } >"$patterns.new"
    cat "$patterns.new" >>"$patterns"
    scope=--local
    test "$(git config --bool extensions.worktreeConfig)" = true && scope=--worktree
    git config $scope core.sparseCheckout true
    git config $scope core.sparseCheckoutCone false
    git config $scope sparse.expectFilesOutsideOfPatterns true
}

# inquire FOLDER GIT_DIR FUNCTION
# The functions below serve withheld.py. They read and write files in FOLDER, and any failure counts.
inquire() {
    set -e -o pipefail
    cd -- "$1"
    export GIT_DIR=$2 GIT_WORK_TREE=. GIT_NO_REPLACE_OBJECTS=1 GIT_NO_LAZY_FETCH=1
    empty=$(git hash-object -t tree /dev/null)
    "$3"
}

# What each commit on standard input changes. A merge is compared with each of its parents.
changes() {
    if git config --get-regexp '^remote\..*\.partialclonefilter$' '^tree:' >/dev/null; then
        # Such a clone lacks most commits' trees, so each tree that it has is listed whole.
        git rev-list --no-walk --stdin --format=%T | grep -Fxf <(all_objects) |
            xargs -I {} git diff-tree -z -r "$empty" {} "$@" || test "${PIPESTATUS[2]}" = 0
    else
        git diff-tree --stdin -z -r -m --root --no-commit-id --no-renames "$@"
    fi
}

all_objects() { git cat-file --batch-all-objects --unordered --batch-check='%(objectname)'; }

# Reads ids, and prints those that are files in the store.
only_files() {
    # A partial clone would try to fetch an object that it lacks, and fail.
    if git config --get-regexp '^remote\..*\.promisor$' >/dev/null; then
        { grep -Fxf <(all_objects) || test $? = 1; }
    else
        cat
    fi | git cat-file --batch-check | sed -n 's/ blob .*//p'
}

# The commits that have not been searched before, newest first.
unsearched() { cat tips searched | git rev-list --ignore-missing --max-count=50000 --stdin; }

list_versions() {
    mapfile -d '' pathspecs <pathspecs
    git rev-list --no-walk --ignore-missing --all --reflog >tips
    unsearched | changes -- "${pathspecs[@]}" >committed
    git diff-index -z --cached "$empty" -- "${pathspecs[@]}" >>committed
    only_files <present >unstaged
    touch stashed
    # A stash keeps untracked files in its third parent.
    if git rev-parse -q --verify refs/stash >/dev/null; then
        git rev-list --walk-reflogs refs/stash | git rev-list --no-walk --parents --stdin |
            cut -s -d ' ' -f 4 | changes >stashed
    fi
}

list_names_of_ids() {
    {
        unsearched | changes
        git diff-index -z --cached "$empty"
    } | { grep -z -A 1 --no-group-separator -Ff ids || test $? = 1; } >named
}

pack_the_rest() {
    mkdir -p objects/pack
    all_objects | { grep -vFxf ids || test $? = 1; } |
        git pack-objects --quiet --window=0 --delta-base-offset objects/pack/pack >/dev/null
}
