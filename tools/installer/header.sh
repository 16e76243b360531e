#!/bin/sh
# Installs hpcenv with its own Python: sh THIS-FILE DIR
# A gzipped tar file follows the last line of this script.
set -eu
# main removes this trap, unless the file ends before main is called.
trap 'printf "error: this file is incomplete or damaged\nfix: copy or download it again\n" >&2; exit 1' EXIT

version='@VERSION@'
architecture='@ARCHITECTURE@'
glibc='@GLIBC@'
header_lines='@HEADER_LINES@'
needs='@NEEDS@'

fail() {
    printf 'error: %s\nfix: %s\n' "$1" "$2" >&2
    exit "${3:-1}"
}

usage() {
    cat <<END
usage: sh hpcenv-$version-$architecture.sh [--delete-old] DIR

Install hpcenv $version as DIR/bin/hpcenv, or upgrade the one that is there.
It needs no root, network or Python, and takes $needs.

  --delete-old   Delete earlier versions now, unless they are running on this machine.
END
}

read_arguments() {
    folder='' delete_old=''
    for argument do
        case $argument in
        -h | --help) usage; exit 0 ;;
        --delete-old) delete_old=$argument ;;
        -*) fail "there is no option $argument" "see --help" 2 ;;
        *)
            [ -z "$folder" ] || fail "more than one folder is given" "put quotes around a path that has spaces" 2
            folder=$argument
            ;;
        esac
    done
    [ -n "$folder" ] || fail "no folder is given" "say where to install: sh $0 ~/.local" 2
}

payload() {
    tail -n "+$((header_lines + 1))" <"$0"
}

check_this_file() {
    machine="$(uname -s) $(uname -m)"
    [ "$machine" = "Linux $architecture" ] ||
        fail "this installer is for Linux $architecture, and this machine is $machine" \
            "run \`make dist\` on a Linux machine of this architecture, and use that file" 2
    for program in tar gzip tail; do
        command -v "$program" >/dev/null || fail "$program is not on PATH" "add /usr/bin and /bin to PATH"
    done
    if [ ! -f "$0" ] || [ ! -r "$0" ]; then
        fail "the installer cannot be read from a pipe" "save it as a file, and run: sh FILE DIR" 2
    fi
    payload | gzip -t 2>/dev/null ||
        fail "$0 is incomplete or damaged" "copy or download it again, as a binary file"
}

# Sets $folder to an absolute path with no links, since jobs name it from any directory.
make_folders() {
    case $folder in
    /*) ;;
    \~ | \~/*) folder=$HOME${folder#\~} ;;
    *) folder=$(pwd -P)/$folder ;;
    esac
    # PATH cannot hold a colon, and env takes a path with an equals sign for a variable.
    case $folder in
    *[:=]* | *'
'*) fail "the path $folder has a colon, an equals sign or a line break" "choose another folder" 2 ;;
    esac
    command=$folder/bin/hpcenv
    if [ -e "$command" ] || [ -h "$command" ]; then
        case $(readlink "$command") in
        */lib/hpcenv/current/hpcenv) ;;
        *) fail "$command is there already, and is not from this installer" \
            "uninstall it with the tool that installed it, or choose another folder; your environments will stay" 2 ;;
        esac
    fi
    for part in lib/hpcenv bin; do
        if ! mkdir -p "$folder/$part" || [ ! -w "$folder/$part" ]; then
            fail "cannot write to $folder/$part" "choose a folder of your own that has room, such as ~/.local"
        fi
    done
    folder=$(cd -P "$folder" && pwd -P)
}

# The file `unfinished` names the installer at work in a folder. One on another machine is given a day.
delete_unfinished() {
    for mark in "$folder"/lib/hpcenv/*/unfinished; do
        [ -f "$mark" ] || continue
        read -r host process <"$mark" || host='' process=''
        if [ "$host" = "$(uname -n)" ] && [ ! -d "/proc/$process" ] || [ -n "$(find "$mark" -mtime +0)" ]; then
            rm -rf "${mark%/*}" || :
        fi
    done
}

# shellcheck disable=SC2329  # The trap calls it.
clean_up() {
    trap '' HUP INT TERM
    if [ -e "$new/unfinished" ]; then rm -rf "$new"; else rmdir "$new" 2>/dev/null || :; fi
}

unpack() {
    # -m gives the files today's date, so that a cleaner of old files does not take them at once.
    mkdir "$new" && echo "$(uname -n) $$" >"$new/unfinished" && payload | gzip -dc | (cd "$new" && tar -xmof -)
}

main() {
    trap - EXIT
    read_arguments "$@"
    unset TAR_OPTIONS GZIP CDPATH
    # Other users can then run an install in a shared folder.
    umask 022
    check_this_file
    make_folders
    delete_unfinished

    new=$folder/lib/hpcenv/$version-$(date -u +%Y%m%dT%H%M%S)-$$
    trap clean_up EXIT
    trap 'fail "the install was interrupted" "run it again" 130' HUP INT TERM
    output=$(unpack 2>&1) ||
        fail "cannot unpack into $folder: $(printf '%s\n' "$output" | head -n 1)" \
            "the disk may be full: check your quota for $needs, or choose another folder"
    output=$("$new/bin/python3" -I -c '' 2>&1) ||
        fail "the included Python does not start: $output" \
            "it needs glibc $glibc or later, and a file system that is not mounted with noexec"
    "$new/bin/python3" -I "$new/switch.py" "$folder" "$new" ${delete_old:+"$delete_old"}
}

main "$@"
exit
