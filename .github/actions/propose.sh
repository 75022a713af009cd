#!/bin/bash
# Commits what `update` changed to one branch, and gives it a pull request with this body.
set -euo pipefail
matrix=$1 body=$2 branch=gpubake/update title='Update the GPU matrix'

git add -- "$matrix" "${matrix%.*}.lock"
if git diff --cached --quiet; then
    echo 'Nothing is new.'
    exit
fi
git -c user.name=gpubake -c 'user.email=41898282+github-actions[bot]@users.noreply.github.com' \
    commit --message "$title"
gh auth setup-git
git push --force origin "HEAD:refs/heads/$branch"
if [ -n "$(gh pr list --head "$branch" --json number --jq '.[].number')" ]; then
    gh pr edit "$branch" --body-file "$body"
else
    gh pr create --head "$branch" --title "$title" --body-file "$body"
fi
