"""Cards, IBANs and national ids: by checksum, by a layout of their own, or by a cue."""

import re
from collections.abc import Callable, Iterator

from stdnum import iban, luhn, verhoeff
from stdnum.br import cpf
from stdnum.cl import rut
from stdnum.es import dni, nie
from stdnum.fr import nir
from stdnum.iso7064 import mod_11_2

from understudy.evaluation.sanitizer.detectors.contacts import NOT_PERSONAL
from understudy.evaluation.sanitizer.text import Cues, Detection, ValueKind, digits_of

_CARD = re.compile(
    r"[2-6](?<![0-9A-Za-z][2-6])(?<![0-9]\.[2-6])[0-9]{3}"
    r"(?:[0-9]{9,15}|[0-9]{4} [0-9]{8}|(?P<gap>[ ./_\n-]|  | - )"
    r"(?:[0-9]{4}(?P=gap)[0-9]{4}(?P=gap)[0-9]{4}(?P<extra>(?P=gap)[0-9]{3})?"
    r"|[0-9]{6}(?P=gap)[0-9]{4,5}))(?![0-9])"
)
_ISSUED = re.compile(r"4(?:\d{12}|\d{15}|\d{18})|3\d{13,15}|(?:2[2-7]|5\d)\d{14}|6\d{15,18}")
_CARD_CUES = Cues("card|visa|mastercard|amex|cc|tarjeta|carte|(kredit)?karte|cartão|carta|卡号")
_CARD_CODE_CUES = Cues("cvv2?|cvc2?|security code|(digits|code|numbers?) on the back")
_CARD_CODE = re.compile(r"(?: is| are|\W){1,4}([0-9]{3,4})\b")
_IBAN_START = Cues(r"\b[a-z]{2}[0-9]{2}[ -]?[a-z0-9]{4}[ -]?[a-z0-9]{0,4}[0-9]", suffixes=True)
_IBAN_GROUP = re.compile(r"[ -]?[A-Za-z0-9]{1,34}+")

_Check = Callable[[str], bool]
_DATE = r"\d\d[01]\d[0-3]\d"
_LAYOUTS: dict[str, _Check] = {
    r"\d{3}-\d\d-\d{4}|[0-8]\d\d \d\d \d{4}": bool,  # United States
    r"[A-CEGHJ-PR-TW-Z]{2} ?\d\d ?\d\d ?\d\d ?[A-D]": bool,  # United Kingdom
    r"\d{3}\.\d{3}\.\d{3}-\d\d": bool,  # Brazil
    r"\d{9}-\d\d": cpf.is_valid,
    r"\d{1,2}\.?\d{3}\.?\d{3}-[\dkK]": rut.is_valid,  # Chile
    rf"[A-Z]{{4}}{_DATE}[HM][A-Z]{{5}}[A-Z\d]\d": bool,  # Mexico
    r"\d{8}-?[A-Z]": dni.is_valid,  # Spain
    r"[XYZ]-?\d{7}-?[A-Z]": nie.is_valid,
    r"[A-Z]{6}\d\d[A-Z]\d\d[A-Z]\d{3}[A-Z]": bool,  # Italy
    r"[12] \d\d [01]\d \d[\dAB] \d{3} \d{3} \d\d": bool,
    r"[12] ?\d\d ?\d\d ?\d[\dAB] ?\d{3} ?\d{3} ?\d\d": nir.is_valid,  # France
    r"756\.\d{4}\.\d{4}\.\d\d|\d\d\.\d\d\.\d\d-\d{3}\.\d\d": bool,  # Switzerland, Belgium
    rf"(?:19|20)?{_DATE}-\d{{4}}": lambda number: luhn.is_valid(digits_of(number)[-10:]),  # Sweden
    r"[0-3]\d[01]\d{3}[A-]\d{3}[\dA-Y]": lambda number: not number[-1].isdigit(),  # Finland
    r"[2-9]\d{3} \d{4} \d{4}": lambda number: verhoeff.is_valid(digits_of(number)),  # India
    r"[A-Z]{3}P[A-Z]\d{4}[A-Z]": bool,
    rf"[1-8]\d{{5}}(?:19|20){_DATE}\d{{3}}[\dX]": mod_11_2.is_valid,  # China
    rf"{_DATE}-(?:[1-4]\d{{6}}|\d\d-\d{{4}})": bool,  # South Korea, Malaysia
    r"\d-\d{4}-\d{5}-\d\d-\d|\d{3}-\d{3}-\d{3} \d\d": bool,  # Thailand, Russia
    r"[STFG]\d{7}[A-Z]": bool,  # Singapore
    r"\d{5}-\d{7}-\d|784-\d{4}-\d{7}-\d": bool,  # Pakistan, the Emirates
}
_ANY_LAYOUT = Cues(*(rf"\b(?:{layout})\b" for layout in _LAYOUTS))
_CHECKS = [(re.compile(layout, re.IGNORECASE), check) for layout, check in _LAYOUTS.items()]
_ID_CUES = Cues(
    "ssn|social( security| insurance)?( number| no| is)|social security|itin|nino|ni (number|no)",
    "national (id|insurance|identity|identification|registration)|passport|tax ?(payer )?id|tfn",
    "tax (file )?number|driv(er'?s?|ing) licen[cs]e|(id|identity|resident|green) card",
    "id (number|no)|(my|government|state|voter|emirates|citizen) id",
    "nhs|medicare|(my )?sin( number| is|:)|pps(n)?",
    "aadhaa?r|pan( card| number| no| is|:)|cpf|rg|dni|nie|nif|curp|rut|cuil|cuit|c[eé]dula",
    "pesel|bsn|personnummer|f[oø]dselsnummer|cpr|henkilötunnus",
    "steuer-?(id|identifikationsnummer|nummer)",
    "(personal)?ausweis(nummer)?|reisepass|codice fiscale|s[eé]curit[eé] sociale",
    "pas+aport[eo]|passeport",
    "nric|hkid|mykad|nik|ktp|cnic|nin|bvn|ird|oib|cnp|ahv|t\\.?c\\.? kimlik|rodné číslo|iqama",
    "paspoort|paszport|pasaport|passnummer|carte d'identité|carta d'identità|dowód osobisty|cnh",
    "(my|our) (ein|tin)|[et]in:|utr",
    "personal (id|number|code)|licen[cs]e (number|no)|dl|rfc:|nss",
    "sécu|insee|(sozial|renten)?versicherungsnummer|sv-?(nr|nummer)|rijksregisternummer|nip|egn",
    "jmbg|amka|afm|cccd|cmnd|npwp|kra pin|philhealth|sss|umid|ine|kimlik|nuit|ghana card|cnpj",
    "seguridad social|seguro social|contribuinte|tessera sanitaria|isikukood|asmens kodas|hetu",
    "medicaid|mrn|medical record|health card|ohip|alien (registration )?number|a-number|brp",
    "(residence|work) permit|ss ?#|ss no|my ni|my pan|my ic|ic (number|no)|nid|civil id|qid",
    "תעודת זהות|رقم الهوية|الرقم القومي|บัตรประชาชน|आधार|іпн",
    "bsb|(checking|savings) account|account ?#|acc (number|no)|numéro de compte|rib|cbu",
    "número de cuenta|rekening|konto",
    "паспорт|снилс|инн|身份证|护照|マイナンバー|주민등록번호",
    "iban|acct|a/c|bank account|account (number|no)|routing( number)?|sort code|kontonummer|clabe",
)
ID = re.compile(
    r"(?<![0-9A-Za-z])(?:[A-Z]{1,6}[ -]?|[a-z]{1,5})?[0-9][0-9A-Za-z]{0,33}+"
    r"(?:[./-][0-9A-Z]{1,12}+|\([0-9A]\)| [0-9][0-9A-Z]{0,11}+| [A-D]\b){0,8}"
)
_ID_GAP = re.compile(r"[^\0\n0-9$€£]{0,32}\n?")
_NOT_AN_ID = re.compile(r"\d{4}-\d\d-\d\d|\d\d?[./-]\d\d?[./-]\d{4}|\d{4}[/-]\d{4}|\d+\.\d\d")


def find(text: str) -> Iterator[Detection]:
    yield from _ibans(text)
    yield from _cards(text)
    for start, end in _ANY_LAYOUT.find(text):
        number = text[start:end].upper()
        is_id = any(layout.fullmatch(number) and check(number) for layout, check in _CHECKS)
        if is_id and not _is_explained(text, start):
            yield Detection(start, end, ValueKind.ID)
    yield from _announced_ids(text)


def is_id_like(value: str) -> bool:
    return len(digits_of(value)) >= 4 and len(value) >= 6 and not _NOT_AN_ID.fullmatch(value)


def _is_explained(text: str, start: int) -> bool:
    """True after "order" or "tracking no.", but not after a bare "ID"."""
    said = NOT_PERSONAL.search(text, max(0, start - 40), start)
    return said is not None and not said[0].lower().startswith("id")


def _cards(text: str) -> Iterator[Detection]:
    at = 0
    while match := _CARD.search(text, at):
        start, end = match.span()
        if match["extra"] and not luhn.is_valid(digits_of(match[0])):
            end = match.start("extra")
        number = digits_of(text[start:end])
        is_valid = _ISSUED.fullmatch(number) and luhn.is_valid(number)
        # A mistyped number is still most of someone's card.
        is_card = is_valid or any(_CARD_CUES.find(text[max(0, start - 30) : end + 30]))
        if is_card and not _is_explained(text, start):
            yield Detection(start, end, ValueKind.CARD)
        at = end if is_card else start + 4
    for _, end in _CARD_CODE_CUES.find(text):
        if code := _CARD_CODE.match(text, end):
            yield Detection(*code.span(1), ValueKind.CARD)


def _ibans(text: str) -> Iterator[Detection]:
    for start, _ in _IBAN_START.find(text):
        end = start
        while (group := _IBAN_GROUP.match(text, end)) and group.end() - start <= 44:
            end = group.end()
            if end - start >= 15 and iban.is_valid(text[start:end], check_country=False):
                yield Detection(start, end, ValueKind.IBAN)
                break


def _announced_ids(text: str) -> Iterator[Detection]:
    for _, end in _ID_CUES.find(text):
        number = ID.search(text, end, end + 100)
        if (
            number
            and is_id_like(number[0])
            and _ID_GAP.fullmatch(text, end, number.start())
            and not NOT_PERSONAL.search(text, end, number.start())
        ):
            yield Detection(*number.span(), ValueKind.ID)
