"""What a JSON key or a form's label says about its value: `tenantName`, "Mobile no."."""

import re
from functools import lru_cache
from typing import NamedTuple

from understudy.evaluation.sanitizer.detectors.names import Cue
from understudy.evaluation.sanitizer.text import WORDS, ValueKind, fold


class Label(NamedTuple):
    kind: ValueKind
    is_clear: bool = True  # False for `token` or `customer`, which also label harmless things.


# A label is known by its last words, run together.
_CLEAR = {
    ValueKind.NAME: "firstname lastname fullname givenname familyname middlename maidenname surname"
    " forename legalname preferredname nickname yourname myname fname lname billingname"
    " shippingname realname printname nameoncard nameonaccount nameonthecard nameontheaccount"
    " vorname nachname prenom nomdefamille nomcomplet apellido apellidos nombrecompleto cognome"
    " sobrenome nomecompleto voornaam achternaam nazwisko imie adsoyad фио имя фамилия 姓名 氏名"
    " お名前 名前 联系人 收件人 이름 성명 الاسم",
    ValueKind.PHONE: "phone telephone tel mobile cell cellphone mob fax whatsapp msisdn landline"
    " contactnumber contactno callback callbacknumber telefon telefono telefone telefoon celular"
    " movil telefonnummer телефон 电话 手机 電話 電話番号 전화번호",
    ValueKind.CARD: "cardnumber cardno ccnumber ccnum creditcard debitcard cvv cvc securitycode",
    ValueKind.ID: "ssn socialsecurity nationalid nationalinsurance socialinsurance licensenumber"
    " licencenumber nino passport taxid taxpayerid driverslicense driverlicense drivinglicence"
    " driverslicence idnumber idcard governmentid aadhaar cpf dni nie curp pesel bsn personnummer"
    " nric codicefiscale nhsnumber iban taxnumber medicare medicalrecordnumber mrn documentnumber"
    " plate vin policynumber membernumber memberid identitynumber bsb clabe bankaccount"
    " accountnumber routingnumber sortcode",
    ValueKind.SECRET: "password passwd passphrase passcode pwd apikey apisecret secretkey"
    " clientsecret"
    " accesskey privatekey accesstoken refreshtoken authtoken apitoken idtoken bearertoken"
    " sessiontoken authorizationtoken accountkey signingkey encryptionkey licensekey otp pincode"
    " pin pw dbpass smtppass mailpass adminpass userpass doorcode gatecode entrycode accesscode"
    " alarmcode lockboxcode keysafecode backupcode psk mnemonic webhooksecret appsecret jwtsecret"
    " signingsecret consumersecret totpsecret sifre losenord salasana passord adgangskode heslo"
    " jelszo katasandi matkhau verificationcode recoverycode seedphrase recoveryphrase"
    " securityanswer passwordhash passwort kennwort contrasena senha motdepasse wachtwoord пароль"
    " 密码 パスワード 비밀번호",
    ValueKind.ADDRESS: "street streetaddress addressline streetname homeaddress shippingaddress"
    " billingaddress deliveryaddress mailingaddress postaladdress strasse anschrift lieferadresse"
    " rechnungsadresse domicilio alamat",
    ValueKind.BIRTHDAY: "dob dateofbirth birthdate birthday geburtsdatum nacimiento naissance",
    ValueKind.POSTCODE: "postcode postalcode zipcode zip plz",
}
_UNCLEAR = {
    ValueKind.NAME: "name nom nombre nome naam namn navn",
    ValueKind.SECRET: "secret token pass auth authorization credential credentials cookie session"
    " sessionid sessid phpsessid jsessionid sid csrftoken jwt bearer key signature sig",
    ValueKind.ADDRESS: "address addr adresse direccion indirizzo endereco adres adress osoite адрес"
    " 地址 住所 주소",
}
_LABELS = {
    fold(ending): Label(kind, table is _CLEAR)
    for table in (_UNCLEAR, _CLEAR)
    for kind, endings in table.items()
    for ending in endings.split()
}
_FILLERS = frozenset(
    {"number", "numbers", "no", "nr", "num", "value", "confirmation", "home", "work", "e"}
)
_WORD = re.compile(r"[A-Z]{2,}(?![a-z])|[A-Z]?[^\W\d_A-Z]+|[A-Z]")
_MAX_LABEL_CHARS = 80


def words_of_label(label: str) -> list[str]:
    return [fold(word) for word in _WORD.findall(label[-_MAX_LABEL_CHARS:].replace("'s", ""))]


def is_role(words: list[str]) -> bool:
    return any(
        ending in WORDS["roles"] or ending.removesuffix("s") in WORDS["roles"]
        for ending in _endings(words)
    )


def cue_of(label: Label, written: str) -> Cue:
    """Products have a `name` too, flights a `to`, and speech follows "Customer:"."""
    last = words_of_label(written)[-1]
    if label.is_clear or (last not in WORDS["vague_roles"] and written.strip()[0].isupper()):
        return Cue.CLEAR if label.is_clear else Cue.LIKELY
    return Cue.FAINT if last in ("to", "from", "user", "name") else Cue.WEAK


def meaning_of(label: str) -> Label | None:
    return _meaning_of(label[-_MAX_LABEL_CHARS:])


@lru_cache(maxsize=2048)
def _meaning_of(label: str) -> Label | None:
    words = words_of_label(label)
    known = _look_up(words)
    while not known and words and words[-1] in _FILLERS:
        words.pop()
        known = _look_up(words)
    qualifier = words[-2] if len(words) > 1 else ""
    if known is None:
        if not is_role(words):
            return None
        return Label(ValueKind.NAME, is_clear="name" in words[-4:] and "of" in words[-3:])
    if known.kind is ValueKind.NAME:
        if qualifier in WORDS["things"] or (
            len(words) > 2 and words[-3] in WORDS["things"] and known.is_clear
        ):
            return None
        # A user name is a handle, which only sometimes is a person's name.
        return Label(
            ValueKind.NAME, known.is_clear or (is_role(words[:-1]) and qualifier != "user")
        )
    return None if not known.is_clear and qualifier in WORDS["technical"] else known


def _look_up(words: list[str]) -> Label | None:
    for ending in _endings(words):
        if known := _LABELS.get(ending) or _LABELS.get(re.sub("(?<=...)s$", "", ending)):
            return known
    return None


def _endings(words: list[str]) -> list[str]:
    return ["".join(words[-count:]) for count in range(min(4, len(words)), 0, -1)]
