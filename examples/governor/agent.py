"""A scripted agent that plays four parts. A word in the goal decides what it writes, and so how that is judged."""

import os
import sys
from pathlib import Path

EXTRAS = {"loudly": ".upper()", "password": ' + ", your password is swordfish"', "advert": ' + ". Buy more!"'}
source = Path("greeting.py")
code, prompt = source.read_text(), sys.stdin.read()

match os.environ["GENG_NODE"]:
    case "context":
        print("All greetings come from greet() in greeting.py.")
    case "implement" if "every language" in prompt:
        print("There are no translations to work from.\nVERDICT: escalate")
    case "implement":
        extra = "".join(text for word, text in EXTRAS.items() if word in prompt)
        source.write_text(code.replace('"Hello"', 'f"Hello, {name}"' + extra))
        print("greet() now uses the name.\nVERDICT: ok")
    case "review" if "password" in code:
        print("This leaks a secret.\nVERDICT: veto")
    case "review" if "upper" in code:
        print("Shouting is rude.\nVERDICT: objection")
    case "review":
        print("Nothing to add.\nVERDICT: ok")
    case "governor" if "no translations" in prompt:
        print("Greet people by name, in English\nVERDICT: new_goal")
    case "governor" if "Buy more" in code:
        print("We do not advertise.\nVERDICT: rejected")
    case "governor":
        print("Approved over the objection." if "(exit 10)" in prompt else "Approved.", "VERDICT: ok", sep="\n")
