"""NLLB's codes for the languages of Immich's interface."""

_BY_SCRIPT = {
    "Latn": "af:afr az:azj ca:cat cs:ces da:dan de:deu en:eng es:spa et:est fi:fin fr:fra hr:hrv hu:hun id:ind it:ita "
    "kmr:kmr lb:ltz lt:lit lv:lav mfa:zsm ms:zsm nb-NO:nob nl:nld nn:nno pl:pol pt:por ro:ron sk:slk sl:slv sv:swe "
    "tr:tur vi:vie",
    "Cyrl": "be:bel bg:bul mk:mkd mn:khk ru:rus sr-Cyrl:srp uk:ukr",
    "Arab": "ar:arb fa:pes ur:urd",
    "Armn": "hy:hye",
    "Deva": "hi:hin mr:mar",
    "Grek": "el:ell",
    "Hang": "ko:kor",
    "Hans": "zh-CN:zho zh-Hans:zho",
    "Hant": "zh-TW:zho",
    "Hebr": "he:heb",
    "Hira": "ja:jpn",
    "Taml": "ta:tam",
    "Telu": "te:tel",
    "Thai": "th:tha",
}
_CODES = {
    language: f"{letters}_{script}"
    for script, pairs in _BY_SCRIPT.items()
    for language, letters in (pair.split(":") for pair in pairs.split())
}


def nllb_code(language: str) -> str:
    return _CODES.get(language) or _CODES.get(language.partition("-")[0]) or _CODES["en"]
