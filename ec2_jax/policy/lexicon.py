"""The English that a sentence encoder blurs: to it, "open the drawer" is all but "close the drawer"."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _groups(text: str) -> dict[str, str]:
    """Each word's group, from groups such as `close shut | open`. A group goes by its first word."""
    return {word: group.split()[0] for group in text.split("|") for word in group.split()}


# The groups of one contrast exclude each other.
CONTRASTS = {
    "opening": _groups("open uncover | close shut slam"),
    "locking": _groups("lock latch | unlock unlatch"),
    "force": _groups("push shove nudge press depress | pull drag tug yank"),
    "contact": _groups("on onto atop start run activate | off stop deactivate remove"),
    "containment": _groups("in into inside insert | out outside remove extract"),
    "height": _groups("up upward raise lift | down downward lower"),
    "side": _groups("left leftward | right rightward | rightnow"),  # See IDIOMS.
    "depth": _groups("forward ahead | back backward | sideways"),
    "level": _groups("top upper uppermost highest | middle centre center | bottom lowest"),
    "relation": _groups(
        "over above overhead | under below beneath underneath | beside next | front | behind rear"
    ),
    "rotation": _groups("clockwise | anticlockwise counterclockwise"),
    "tension": _groups("tighten | loosen"),
    "fullness": _groups("fill | empty"),
    "amount": _groups("increase | decrease reduce"),
    "size": _groups("big large bigger larger biggest largest | small smaller smallest tiny"),
    "distance": _groups("near nearer nearest closest | far farther farthest furthest"),
    "colour": _groups(
        "red | green | blue | yellow | orange | purple violet | pink | brown | black | white | grey gray"
    ),
    "order": _groups("first | second | third | fourth | fifth | last"),
    "number": _groups("2 two | 3 three | 4 four | 5 five | 6 six | 7 seven | 8 eight | 9 nine | 10 ten"),
}
# These are also prepositions, so only a sentence's first counts: "turn off the lamp on the desk".
PARTICLES = ("contact", "containment", "height")
# These say what is to be done even beside an unknown verb: "crack the window open".
OUTCOMES = ("opening", "locking", "fullness", "tension", "amount")

_ACTIONS = {
    "place": "put place set drop lay stack insert fit hang add stow deposit position toss throw move carry "
    "bring transfer relocate shift take go belong",
    "push": "push shove nudge slide press depress hit move shift steer",
    "pull": "pull drag tug yank slide move shift",
    "lift": "lift raise pick grab grasp hold take",
    "remove": "remove extract take get pull lift",
    "turn": "turn rotate twist spin",
    "switch": "switch turn flip flick toggle power start stop run activate deactivate",
    "hit": "hit strike knock smack",
    "clean": "clean wipe scrub wash",
    "stir": "stir mix",
    "pour": "pour fill",
    "reach": "reach touch go",
}
ACTIONS = {action: _words(verbs) for action, verbs in _ACTIONS.items()}
# Where a sentence says which way a thing goes, the verbs of these actions stand for each other.
MOTIONS = _words("place push pull lift remove hit")
PATHS = _words("contact containment height side depth relation")

# Names of one thing that the encoder, given the word alone, does not put close enough.
SYNONYMS = _groups(
    "block cube brick | cup mug | faucet tap | lamp light | goal target | trash garbage rubbish"
    " | pot saucepan | cabinet cupboard | coat jacket | knob dial | bin container | lid cover"
    " | sofa couch | cloth rag"
)

NEGATIONS = _words("not dont never no avoid without cannot cant mustnt shouldnt wont refrain except")
DETERMINERS = _words("the a an that this these those my your its some")
# What comes before one of these is moved, and what comes after says where to.
DESTINATIONS = _words("on onto atop in into inside to toward towards over under beside behind through")
FILLERS = DETERMINERS | _words(
    "please kindly now then and but so just robot hey ok okay thanks thank you i id im me we us it them one "
    "can could would will should must shall want need like let lets make sure try give use using do be "
    "is are to toward towards of for from with at by as until all way again there here gently carefully "
    "slowly quickly fully bit little good along around away through gripper arm hand"
)
# In these, a word of a contrast does not have its sense.
IDIOMS = {
    # "Turn right now" may name a side or not, so these fit no task that has one.
    "right now": "rightnow",
    "right away": "rightnow",
    "go ahead": "",
    "on top of": "on",
    "open up": "open",
    "close up": "close",
    "close to": "beside",
    "shut off": "turn off",
    "shut down": "turn off",
    "counter clockwise": "counterclockwise",
    "anti clockwise": "counterclockwise",
}
