"""Usage: completion.py bash|zsh|fish PROGRAM

Prints a shell's completion for a program, made from its --help.
"""

import re
import shlex
import sys
from pathlib import Path

import usage
from usage import Flag, Usage

# What completes a kind of word, in bash, zsh and fish.
FILE = ("-f", "_files", "-rF")
USER = ("-u", "_users", "-xa '(__fish_complete_users)'")
GROUP = ("-g", "_groups", "-xa '(__fish_complete_groups)'")
COMMAND = (
    "-c",
    "_normal",
    "-xa '(__fish_complete_subcommand --fcs-skip=2 --- VALUED)'",
)
ANYTHING = ("", "", "-x")
Completer = tuple[str, str, str]


def one_of(words: list[str]) -> Completer:
    listed = " ".join(words)
    return f"-W '{listed}'", f"({listed})".replace(":", r"\:"), f"-xa '{listed}'"


def value_of(flag: Flag) -> Completer:
    if flag.name in ("user", "owner", "group"):
        return GROUP if flag.name == "group" else USER
    if flag.name == "memory":
        return one_of(["cuda:0", "host", "pinned"])
    if flag.name == "by":
        return one_of(["client", "label", "user"])
    if flag.name == "mode":
        return one_of(re.findall(r"\d{4}", flag.help))
    if flag.name == "kind":
        return one_of(re.split(r", | or ", flag.help))
    is_file = flag.value.startswith(("FILE", "PATH")) and flag.name != "cgroup"
    return FILE if is_file else ANYTHING


def operands_of(program: Usage, name: str) -> Completer:
    synopsis = program.synopsis_of(name) if name else program.section("Usage")
    if not name and program.commands():
        return one_of(program.command_names())
    if "COMMAND" in synopsis:
        return COMMAND
    return FILE if "FILE" in synopsis else ANYTHING


def summary(program: Usage, name: str) -> str:
    """A command's last form is its plain one."""
    return [one.help for one in program.commands() if one.name == name][-1].rstrip(".")


BASH = r"""# Made from PROGRAM --help.
FUNCTION() {
    local line=${COMP_LINE:0:COMP_POINT} words word before i command= is_value= flags how=()
    # COMP_WORDS would split cuda:0 and --socket=PATH.
    read -ra words <<<"${line}_"
    word=${words[-1]%_} before=${words[-2]}
    for ((i = 1; i < ${#words[@]} - 1; i++)); do
        case $is_value${words[i]} in
        VALUE_FLAGS) is_value=1 ;;
        1*) is_value= ;;
        --) [[ $command != run ]] || break ;;
        -*) ;;
        *) [[ $command != run ]] || { ((i--)); break; }; : "${command:=${words[i]}}" ;;
        esac
    done
    if [[ $word == --*=* ]]; then
        before=${word%%=*} word=${word#*=} is_value=1
    fi

    case $command in
COMMAND_CASES
    esac
    if ((i < ${#words[@]} - 1)); then
        # What is left is the command that is run.
        ((i == ${#words[@]} - 2)) || how=(-f)
    elif [[ $is_value ]]; then
        case $before in
VALUE_CASES
        esac
    elif [[ $word == -* ]]; then
        how=(-W "$flags COMMON_FLAGS")
    fi

    COMPREPLY=()
    ((${#how[@]})) || return 0
    [[ ${how[0]} != -f ]] || compopt -o filenames 2>/dev/null
    mapfile -t COMPREPLY < <(compgen "${how[@]}" -- "$word")
    # bash replaces only what follows a colon.
    [[ $word != *:* || $COMP_WORDBREAKS != *:* ]] || COMPREPLY=("${COMPREPLY[@]#"${word%:*}":}")
}
complete -F FUNCTION PROGRAM"""


def bash(program: Usage) -> str:
    def listed(name: str) -> str:
        return " ".join(f"--{flag.name}" for flag in program.flags_of(name))

    valued = [flag for flag in program.flags() if flag.value]
    commands = [
        f"    {name}) flags='{listed(name)}' how=({operands_of(program, name)[0]}) ;;"
        for name in program.command_names()
    ]
    commands.append(f"    *) flags= how=({operands_of(program, '')[0]}) ;;")
    parts = {
        "PROGRAM": program.program,
        "FUNCTION": "_" + program.program.replace("-", "_"),
        "VALUE_FLAGS": " | ".join(f"--{flag.name}" for flag in valued),
        "COMMON_FLAGS": listed(""),
        "COMMAND_CASES": "\n".join(commands),
        "VALUE_CASES": "\n".join(
            f"        --{flag.name}) how=({value_of(flag)[0]}) ;;" for flag in valued
        ),
    }
    return re.sub("|".join(parts), lambda mark: parts[mark[0]], BASH)


def zsh_specs(program: Usage, name: str) -> str:
    specs = []
    for flag in program.flags_of(name) + (program.flags_of("") if name else []):
        text = re.sub(r"([][:\\])", r"\\\1", flag.help)
        value = f":{flag.value}:{value_of(flag)[1] or ' '}".replace(":PORT", r"\:PORT")
        repeats = "*" if flag.name == "set" else ""
        specs.append(
            f"{repeats}--{flag.name}"
            + (f"=[{text}]{value}" if flag.value else f"[{text}]")
        )
    operands = operands_of(program, name)
    if not name and program.commands():
        specs += ["1: :->command", "*:: :->arguments"]
    elif operands is COMMAND:
        specs.append("(-)1:command: _command_names -e")
        specs.append(
            "*::its arguments:{[[ $words[1] != -- ]] || { shift words; ((CURRENT--)) }; _normal}"
        )
    elif operands is FILE:
        specs.append("*:file:_files")
    return " \\\n    ".join(["_arguments -S", *map(shlex.quote, specs)])


def zsh(program: Usage) -> str:
    lines = [f"#compdef {program.program}", "local context state state_descr line"]
    lines += ["local -A opt_args", zsh_specs(program, "") + " && return"]
    if names := program.command_names():
        described = (shlex.quote(f"{name}:{summary(program, name)}") for name in names)
        lines += ["local -a described=(", *described, ")"]
        lines += ["[[ $state != command ]] || { _describe command described; return; }"]
        lines += ["[[ $state == arguments ]] && case $words[1] in"]
        lines += [f"{name}) {zsh_specs(program, name)} ;;" for name in names]
        lines += ["esac"]
    return "\n".join(lines)


FISH_FUNCTION = """function __gpucache_command_is -a wanted
    argparse --ignore-unknown --stop-nonopt socket= -- (commandline -opc)[2..] 2>/dev/null
    and test "$argv[1]" = "$wanted"
end"""


def fish(program: Usage) -> str:
    def quote(text: str) -> str:
        return "'" + re.sub(r"(['\\])", r"\\\1", text) + "'"

    start = f"complete -c {program.program}"
    names = program.command_names()
    lines = [f"{start} -f"] if operands_of(program, "") is not FILE else []
    if names:
        lines.append(FISH_FUNCTION)
    for name in names:
        text = quote(summary(program, name))
        lines.append(f"{start} -n __gpucache_command_is -a {name} -d {text}")
    for name in ["", *names]:
        within = f"{start} -n '__gpucache_command_is {name}'" if name else start
        for flag in program.flags_of(name):
            value = f" {value_of(flag)[2]}" if flag.value else ""
            lines.append(f"{within} -l {flag.name}{value} -d {quote(flag.help)}")
        if name and operands_of(program, name) is not ANYTHING:
            lines.append(f"{within} {operands_of(program, name)[2]}")
    valued = " ".join(f"--{flag.name}" for flag in program.flags() if flag.value)
    return "\n".join(lines).replace("VALUED", valued)


if __name__ == "__main__":
    shell, path = sys.argv[1:]
    print({"bash": bash, "zsh": zsh, "fish": fish}[shell](usage.read(Path(path))))
