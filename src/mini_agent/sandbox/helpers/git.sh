# What mini-agent asks of git, always inside a sandbox. commits.py calls these functions.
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
    on_new_commits log --format= --name-only -z --ignore-missing HEAD --branches --tags |
        tr '\0' '\n' | grep -Fxf <(tr '\0' '\n' <"$1") | sort -u | sed 's/^/hidden /'
}

# bundle FILE STASH...
bundle() {
    file=$1
    shift
    for id; do git update-ref "refs/stashes/$id" "$id" || return; done
    on_new_commits bundle create --quiet "$file" --ignore-missing HEAD --branches --tags \
        --glob=refs/stashes
}
