#!/bin/bash
# Unpack code-server on this node's own disk, run serve_vscode.js with it, and delete the copy afterwards.
# The file vscode.places of the job's folder holds the archive, if there is one, Node.js, code-server and that disk.

fail() {
    printf 'error: %s\n  fix: %s\n' "$1" "$2" >&2
    exit 1
}

for place in archive node entry root; do
    IFS= read -r -d '' "${place?}"
done <"$HPCENV_JOB_DIR/vscode.places"
: "${archive?}" "${node:?}" "${entry:?}" "${root:?}"

# A socket's path must be short, so this is always in /tmp.
run=$(mktemp -d /tmp/hpcenv-vscode-XXXXXX) || fail "cannot write in /tmp on $(uname -n)" 'ask for another node'
copy='' server=''
trap 'trap "" TERM INT HUP; rm -rf "$run" ${copy:+"$copy"}' EXIT
trap 'trap "" TERM INT HUP; [ -z "$server" ] || { kill "$server" && wait "$server"; } 2>/dev/null; exit 143' TERM INT HUP

if [ -n "$archive" ]; then
    [ -e "$archive" ] || fail "$archive is not there on $(uname -n)" 'run hpcenv serve again, which installs it'
    printf -v own '%s/hpcenv-%010d' "$root" "$EUID"
    [ -e "$own" ] || mkdir -m 700 "$own"
    if [ -L "$own" ] || [ ! -O "$own" ] || [[ $(stat -c %A "$own") != drwx--[-S]--- ]]; then
        fail "$own on $(uname -n) is not a private folder of yours" 'set storage.node_local in the site profile to a folder on every node'
    fi
    # A job holds a lock on its copy. One with no lock was left by a job that was killed.
    for old in "$own"/vscode.*; do
        [ ! -d "$old" ] || flock -n "$old" rm -rf "$old"
    done
    new=$(mktemp -d "$own/new.XXXXXX") || fail "cannot write in $own on $(uname -n)" 'check that this disk has free space'
    copy=$own/vscode.${new##*.}
    exec 9<"$new"
    flock 9
    mv -T "$new" "$copy"
    # With new dates, the files are not taken by a cleaner of /tmp.
    tar -xzmf "$archive" -C "$copy" --no-same-owner ||
        fail "cannot unpack $archive in $own on $(uname -n)" "if that disk is not full, delete the archive and run hpcenv serve again"
    node=$copy/$node entry=$copy/$entry
    # Node.js would look for the certificates in the folder that it was installed in.
    [ -e "${NODE_EXTRA_CA_CERTS-}" ] || export NODE_EXTRA_CA_CERTS=$copy/ssl/cacert.pem
fi
"$node" --version >/dev/null || fail "code-server's Node.js does not run on $(uname -n)" \
    "run hpcenv site probe, so that hpcenv knows this node's glibc; and check that programs may run from ${node%/*}"

"$node" "$HPCENV_JOB_DIR/serve_vscode.js" "$entry" "$run" 9<&- &
server=$!
wait "$server"
