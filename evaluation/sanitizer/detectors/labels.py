"""What a JSON key or a form's label says about its value, and the values after labels in text:
"Tenant name: ...", `DB_PASSWORD=...`, `<phone>...</phone>`."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from understudy.evaluation.sanitizer.detectors import addresses, credentials, numbers
from understudy.evaluation.sanitizer.detectors.names import Cue, read_name
from understudy.evaluation.sanitizer.text import WORDS, Detection, ValueKind, fold


class Label(NamedTuple):
    kind: ValueKind
    is_clear: bool = True  # False for `token` or `customer`, which also label harmless things.


# A label is known by its last words, run together.
_CLEAR = {
    ValueKind.NAME: "firstname lastname fullname givenname familyname middlename maidenname surname"
    " forename legalname preferredname nickname yourname myname fname lname billingname"
    " shippingname realname printname nameoncard nameonaccount nameonthecard nameontheaccount"
    " vorname nachname prenom nomdefamille nomcomplet apellido apellidos nombrecompleto cognome"
    " familienname nachnamen prenoms soyad soyadi nomdenaissance geburtsname отчество"
    " apelido sobrenome nomecompleto voornaam achternaam nazwisko imie adsoyad фио имя фамилия"
    " 姓名 氏名 お名前 名前 联系人 收件人 이름 성명 الاسم",
    ValueKind.PHONE: "phone telephone tel mobile cell cellphone mob fax whatsapp msisdn landline"
    " contactnumber contactno callback callbacknumber telefon telefono telefone telefoon celular"
    " movil telefonnummer телефон 电话 手机 電話 電話番号 전화번호",
    ValueKind.CARD: "cardnumber cardno ccnumber ccnum creditcard debitcard cvv cvc securitycode",
    ValueKind.ID: "ssn socialsecurity nationalid nationalinsurance licensenumber licencenumber mrn"
    " passport taxid taxnumber driverslicense drivinglicence idnumber idcard governmentid dni nie"
    " iban documentnumber plate vin policynumber membernumber memberid bsb bankaccount sortcode"
    " accountnumber routingnumber medicalrecordnumber nino cpf bsn pesel aadhaar nhsnumber"
    " steuerid steuernummer codicefiscale nif nir curp rut personnummer kimlik инн снилс 身份证号",
    ValueKind.SECRET: "password passwd passphrase passcode pwd pw apikey apisecret secretkey otp"
    " clientsecret accesskey privatekey accesstoken refreshtoken authtoken apitoken sessiontoken"
    " accountkey signingkey encryptionkey licensekey pincode dbpass smtppass mailpass adminpass psk"
    " doorcode gatecode entrycode accesscode alarmcode lockboxcode keysafecode backupcode mnemonic"
    " webhooksecret appsecret jwtsecret signingsecret verificationcode recoverycode seedphrase pin"
    " recoveryphrase securityanswer passwordhash passwort kennwort contrasena senha motdepasse"
    " wachtwoord пароль 密码 パスワード 비밀번호",
    ValueKind.ADDRESS: "street streetaddress addressline streetname homeaddress shippingaddress"
    " billingaddress deliveryaddress mailingaddress postaladdress strasse anschrift lieferadresse"
    " rechnungsadresse domicilio alamat",
    ValueKind.BIRTHDAY: "dob dateofbirth birthdate birthday geburtsdatum nacimiento naissance",
    ValueKind.POSTCODE: "postcode postalcode zipcode zip plz postal postleitzahl cep"
    " pocztowy postnummer 郵便番号 邮编 우편번호",
}
_UNCLEAR = {
    ValueKind.NAME: "name nom nombre nome naam namn navn",
    ValueKind.SECRET: "secret token pass auth authorization credential credentials cookie session"
    " sessionid sessid phpsessid jsessionid sid csrftoken jwt bearer key signature sig"
    " clave chave parola haslo sifre losenord",
    ValueKind.ADDRESS: "address addr adresse direccion indirizzo endereco adres adress osoite адрес"
    " 地址 住所 주소",
}
_LABELS = {
    fold(ending): Label(kind, table is _CLEAR)
    for table in (_UNCLEAR, _CLEAR)
    for kind, endings in table.items()
    for ending in endings.split()
}
_FILLERS = ("number", "numbers", "no", "nr", "num", "value", "confirmation", "home", "work", "e")
_WORD = re.compile(r"[A-Z]{2,}(?![a-z])|[A-Z]?[^\W\d_A-Z]+|[A-Z]")
_MAX_LABEL_CHARS = 80

# A table's row pairs a label with a value only if it has two cells and is not the head.
_SEPARATOR = re.compile(
    r"[-:=>|\t ](?:(?<=[:=>\t])(?!//|:)[>=]?|(?<= -)(?= )|(?<=\w )(?=[A-ZА-Я]{4})"
    r"|(?<=\|)(?=[^|\n]{1,120}+\| *+(?:\Z|\r?\n(?!\|? ?:?--))))"
    r"\*{0,2}[ \t]{0,20}\*{0,2}(?:\r?\n(?!\0))?(?P<quote>\[?[\"']?)"
)
# Matched against the reversed text before the separator.
_LABEL = re.compile(r"""[ *"'.#\]]{0,4}(?:\)[^()\n]{1,20}\( ?)?([\w '-]{1,48})""")
_NEXT_NAME = re.compile(r", ?|/| (?:and|&) ")
_LINE = re.compile(
    r"""[^\n\r\0"<|;=({]{5,120}?(?=[\n\r\0"<|;]| \(|'[,}]|(?<=\w{4})\. |,? \w+:|\Z)"""
)
_STREET_AND_NUMBER = re.compile(r"(?=.*[0-9])(?=.*[^\W\d]{3})(?:.* .*|.*[\u3040-\ud7af].*)", re.S)


def words_of_label(label: str) -> list[str]:
    return [fold(word) for word in _WORD.findall(label[-_MAX_LABEL_CHARS:].replace("'s", ""))]


def is_role(words: list[str]) -> bool:
    return not WORDS["roles"].isdisjoint(_endings(words))


def cue_of(label: Label, written: str) -> Cue:
    """Products have a `name` too, flights a `to`, and speech follows "Customer:"."""
    last = words_of_label(written)[-1]
    if label.is_clear or (last not in WORDS["vague_roles"] and written.strip()[0].isupper()):
        return Cue.CLEAR if label.is_clear else Cue.LIKELY
    return Cue.FAINT if last in ("to", "from", "user", "name") else Cue.WEAK


@lru_cache(maxsize=4096)
def meaning_of(label: str) -> Label | None:
    words = words_of_label(label)
    while not (known := next(filter(None, map(_LABELS.get, _endings(words))), None)):
        if not words or words[-1] not in _FILLERS:
            is_name_of = "name" in words[-4:] and "of" in words[-3:]
            return Label(ValueKind.NAME, is_name_of) if is_role(words) else None
        words.pop()
    qualifier = "".join(words[-2:-1])
    if known.kind is not ValueKind.NAME:
        return None if not known.is_clear and qualifier in WORDS["technical"] else known
    # A user name is a handle, which only sometimes is a person's name.
    is_clear = known.is_clear or (is_role(words[:-1]) and qualifier != "user")
    return None if qualifier in WORDS["things"] else Label(ValueKind.NAME, is_clear)


def _endings(words: list[str]) -> list[str]:
    endings = ["".join(words[-count:]) for count in range(min(4, len(words)), 0, -1)]
    return endings + [ending[:-1] for ending in endings if ending[3:].endswith("s")]


def find(text: str) -> Iterator[Detection]:
    done = 0
    for separator in _SEPARATOR.finditer(text):
        at = separator.start()
        backwards = at >= done and _LABEL.match(text[max(0, at - 72) : at][::-1])
        if backwards and (label := meaning_of(written := backwards[1][::-1])):
            for found in _values(text, separator, label, written):
                done = found.end
                yield found


def _values(text: str, gap: re.Match[str], label: Label, written: str) -> Iterator[Detection]:
    # A dash, a space or a line break follows far more headings than labels.
    at, is_loose = gap.end(), gap[0][0] in "-\t " or "\n" in gap[0]
    if is_loose and (label.kind is ValueKind.SECRET or not label.is_clear):
        return
    if gap[0][0] == " " and label.kind is not ValueKind.NAME:  # An id card has "Surname OKAFOR".
        return
    if label.kind is ValueKind.SECRET:
        yield from credentials.read(text, gap.start("quote"), is_clear=label.is_clear)
    elif label.kind is ValueKind.NAME:
        # `first_name = models.CharField` is code.
        is_code = gap[0][0] == "=" and not gap["quote"] and text[at : at + 1].islower()
        yield from _names(text, at, Cue.FAINT if is_code else cue_of(label, written), written)
    elif label.kind is ValueKind.ADDRESS:
        if (line := _LINE.match(text, at)) and is_address(line[0], label):
            yield Detection(*line.span(), label.kind)
    elif (value := numbers.ID.match(text, at)) and numbers.is_id_like(value[0]):
        yield Detection(*value.span(), label.kind)


def is_address(value: str, label: Label) -> bool:
    """For a labelled value that `addresses` does not recognize by itself."""
    is_named = label.is_clear and " " in value and value[0].isupper()
    return bool(is_named or _STREET_AND_NUMBER.match(value[:200])) and not any(
        type(it) is Detection for it in addresses.find(value)
    )


def _names(text: str, at: int, cue: Cue, label: str) -> Iterator[Detection]:
    """Also "OKAFOR, Ada", or a list of people."""
    for _ in range(8):
        if not (found := read_name(text, at, cue)):
            return
        yield found
        if not (gap := _NEXT_NAME.match(text, found.end)):
            return
        is_more_likely = " " not in text[found.start : found.end] or label.endswith("s")
        at, cue = gap.end(), Cue.LIKELY if is_more_likely else Cue.FAINT
